"""Prediction for one photo, image quality, visualization, and export."""
