"""A run as an animated GIF."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from levelcrf.core.errors import InputError
from levelcrf.core.parallel import Progress, quiet
from levelcrf.core.volume import Volume
from levelcrf.interactive.contour import distance_in_plane
from levelcrf.interactive.run import Run
from levelcrf.io.atomic import atomic

SIDE = 400  # pixels along the longer side
MOST_FRAMES = 80
FRAME_MS, HOLD_MS = 50, 1200
LINE = 1.6  # half the contour's width, in pixels


def write_gif(
    path: Path, run: Run, image: Volume, limits: tuple[float, float], axial: int, progress: Progress = quiet
) -> None:
    """Draw the steps so far over one axial slice of an upright image, whose grey runs between `limits`."""
    if run.last < 1:
        raise InputError("The contour has not moved yet, so there is nothing to export.")
    cut = image.grid.crop(np.s_[axial : axial + 1, :, :])
    pixel = max(np.multiply(cut.shape, cut.spacing)[1:]) / SIDE
    plane = cut.with_spacing((cut.spacing[0], pixel, pixel))
    grey = np.interp(image.resample_to(cut).resample_to(plane).data[0], limits, (0, 255))
    steps = np.linspace(0, run.last, min(run.last + 1, MOST_FRAMES)).round().astype(int).tolist()
    pictures = []
    for done, step in enumerate(steps):
        progress(done / len(steps), "Drawing the frames")
        frame = run.frame(step)
        colours = np.repeat(grey[..., None], 3, axis=2)
        for structure, phi in zip(frame.prediction.structures, frame.phis, strict=True):
            distance = distance_in_plane(Volume(phi, frame.prediction.grid), plane)[0] / pixel
            cover = np.clip(LINE + 0.5 - np.abs(distance), 0, 1)[..., None]
            colours += cover * (ImageColor.getrgb(structure.colour) - colours)
        pictures.append(Image.fromarray(colours.round().astype(np.uint8)))
    # One palette keeps the background the same from frame to frame, so that only the contour is stored again.
    palette = Image.fromarray(np.concatenate([pictures[0], pictures[-1]])).quantize(128)
    first, *rest = (picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures)
    times = [HOLD_MS // 2, *[FRAME_MS] * (len(rest) - 1), HOLD_MS]
    with atomic(path) as draft:
        first.save(draft, "GIF", save_all=True, append_images=rest, duration=times, loop=0)
