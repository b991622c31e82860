"""Detection of the field of view (FOV): the part of a photo that shows the retina."""

from retina_nets.data.fov.detection import FieldOfView, find_fov

__all__ = ["FieldOfView", "find_fov"]
