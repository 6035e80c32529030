"""`compliance scan examples/imaging.py`, and then `compliance fix --scan examples/imaging.py`."""


def luma(rgb):
    return 0.299 * rgb[..., 0] + 0.587 * rgb[..., 1] + 0.114 * rgb[..., 2]


def stretch(image):
    return image / image.abs().max().item()
