"""Training and scoring of the fovea network of `dt_net.anatomy`."""
