"""An image, wheel or folder to facts and findings."""
