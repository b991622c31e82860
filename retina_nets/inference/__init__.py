"""Prediction for one photo and for directories, image quality, visualization, and export."""
