"""Tags of pictures and TIFF that change what a value or a position means."""

import imagecodecs
import numpy as np
import PIL.Image
import PIL.ImageOps
import pytest
import tifffile
from scipy import ndimage

from levelcrf.core.errors import InputError
from levelcrf.core.volume import Grid, Volume
from levelcrf.io.case_files import CaseFiles
from levelcrf.io.images import read_image
from levelcrf.io.masks import read_mask, write_mask
from tests.io.twins import VALUES, only

GREY = VALUES[:, :, 0].astype(np.uint8)
RGB = VALUES[:, :, :3].astype(np.uint8)
BLOB = np.hypot(*np.mgrid[-30:50, -41:59]) < 17
OTHER = np.hypot(*np.mgrid[-62:18, -80:20]) < 9


def colours(path):
    return np.stack(list(read_image(path).channels.values()), axis=-1)[0]


def mask_of(path):
    return read_mask(path, Grid.regular(BLOB.shape))[0]


def save(path, data, orientation=None, **options):
    if orientation:
        options["exif"] = PIL.Image.Exif()
        options["exif"][274] = orientation
    if orientation and path.suffix == ".tif":
        tifffile.imwrite(path, data, extratags=[(274, "H", 1, orientation, False)])
    else:
        PIL.Image.fromarray(data).save(path, **options)
    return path


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_orientation_is_as_a_viewer_shows_it_and_masks_follow(tmp_path, suffix, orientation):
    with PIL.Image.open(save(tmp_path / "shown.png", GREY, orientation)) as picture:
        shown = np.array(PIL.ImageOps.exif_transpose(picture))
    scan = save(tmp_path / f"a{suffix}", GREY, orientation)
    case = CaseFiles("a", {"a": scan}).load()
    np.testing.assert_array_equal(only(case)[0][0], shown)
    write_mask(tmp_path / f"m{suffix}", Volume(shown[None] > 99, case.grid), case.source)
    np.testing.assert_array_equal(read_mask(tmp_path / f"m{suffix}", case.grid, case.source)[0], shown > 99)
    for drawn_on in (GREY, shown):
        untagged = save(tmp_path / "untagged.png", np.uint8(drawn_on > 99))
        if orientation < 5:
            with pytest.raises(InputError, match="either way"):
                read_mask(untagged, case.grid, case.source)
        else:
            np.testing.assert_array_equal(read_mask(untagged, case.grid, case.source)[0], shown > 99)


def test_sixteen_bit_colour_png(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(RGB * np.uint16(13)))
    np.testing.assert_array_equal(colours(tmp_path / "a.png"), RGB * np.uint16(13))


def test_what_is_transparent_in_a_scan_is_background(tmp_path):
    alpha = np.uint8(GREY > 60) * 255
    for name in ("a.png", "a.tif"):
        np.testing.assert_array_equal(
            colours(save(tmp_path / name, np.dstack([RGB, alpha]))), RGB * (alpha > 0)[..., None]
        )
    keyed = save(tmp_path / "b.png", GREY, transparency=int(GREY[3, 3]))
    np.testing.assert_array_equal(colours(keyed)[..., 0], GREY * (GREY[3, 3] != GREY))


@pytest.mark.parametrize("name", ["m.png", "m.tif"])
@pytest.mark.parametrize("brush", [(0, 0, 0), (255, 255, 255), (200, 0, 30)])
def test_a_mask_painted_on_a_clear_layer(tmp_path, name, brush):
    layer = np.uint8(np.dstack([np.broadcast_to(brush, (*BLOB.shape, 3)), BLOB * 255]))
    np.testing.assert_array_equal(mask_of(save(tmp_path / name, layer)) > 0, BLOB)


@pytest.mark.parametrize(
    ("palette", "options"), [([255, 0, 0, 0, 0, 0], {}), ([0, 0, 0, 9, 9, 9], {"transparency": 1})]
)
def test_a_palette_whose_background_is_not_first(tmp_path, palette, options):
    picture = PIL.Image.fromarray(np.uint8(~BLOB))
    picture.putpalette(palette)
    picture.save(tmp_path / "m.png", **options)
    np.testing.assert_array_equal(mask_of(tmp_path / "m.png"), BLOB)


@pytest.mark.parametrize("kind", ["u1", "u2", "i2", "f4"])
def test_a_fourth_sample_that_holds_a_scan_is_a_channel(tmp_path, kind):
    tifffile.imwrite(tmp_path / "a.tif", VALUES[:, :, :4].astype(kind), photometric="rgb")
    np.testing.assert_array_equal(colours(tmp_path / "a.tif"), VALUES[:, :, :4])


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr"])
def test_tiff_colour_spaces(tmp_path, mode):
    picture = PIL.Image.fromarray(RGB).convert(mode)
    picture.save(tmp_path / "a.tif")
    np.testing.assert_allclose(colours(tmp_path / "a.tif"), np.array(picture.convert("RGB"), float), atol=1)


def test_min_is_white(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 255 - GREY, photometric="miniswhite")
    np.testing.assert_array_equal(colours(tmp_path / "a.tif")[..., 0], GREY)
    for stored in (BLOB, ~BLOB, np.uint8(BLOB * 255), np.uint8(~BLOB * 255)):
        tifffile.imwrite(tmp_path / "m.tif", stored, photometric="miniswhite")
        np.testing.assert_array_equal(mask_of(tmp_path / "m.tif") > 0, BLOB)


@pytest.mark.parametrize(
    ("about", "real"),
    [
        ({"cf": 0, "c0": -32768, "c1": 1}, lambda x: x - 32768),
        ({"cf": 0, "c0": -1024, "c1": 2, "vunit": "HU"}, lambda x: 2 * x - 1024),
        ({"cf": 1, "c0": 1, "c1": 2, "c2": 0.5}, lambda x: 1 + 2 * x + x * x / 2),
        ({"cf": 4, "c0": 3, "c1": 0.01}, lambda x: 3 * np.exp(x / 100)),
    ],
)
def test_imagej_calibration(tmp_path, about, real):
    tifffile.imwrite(tmp_path / "a.tif", np.uint16(GREY), imagej=True, metadata=about)
    image = read_image(tmp_path / "a.tif")
    np.testing.assert_allclose(only(image)[0][0], real(GREY.astype(float)), rtol=1e-6)
    assert image.hounsfield == ("vunit" in about)


def test_an_unknown_calibration_is_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY, imagej=True, metadata={"cf": 8, "c0": 1})
    with pytest.raises(InputError, match="32-bit"):
        read_image(tmp_path / "a.tif")


def test_imagej_has_a_unit_for_each_axis(tmp_path):
    about = {"axes": "ZYX", "unit": "Micron", "yunit": "mm", "zunit": "cm", "spacing": 0.3}
    tifffile.imwrite(tmp_path / "a.tif", VALUES.T, imagej=True, resolution=(1 / 800, 1 / 0.9), metadata=about)
    assert read_image(tmp_path / "a.tif").grid.spacing == pytest.approx((3, 0.9, 0.8))


@pytest.mark.parametrize("quality", [30, 75, 95])
@pytest.mark.parametrize("tone", [255, 128, (255, 255, 255), (255, 0, 0), (0, 0, 255)])
def test_a_jpeg_mask_is_cut_halfway(tmp_path, tone, quality):
    mask = mask_of(save(tmp_path / "m.jpg", np.uint8(np.multiply.outer(BLOB, tone)), quality=quality))
    assert len(np.unique(mask)) == 2
    assert ((mask > 0) != BLOB).sum() < 0.03 * BLOB.sum()


def test_jpeg_in_a_tiff_and_in_a_slice_folder(tmp_path):
    stack = np.stack([BLOB, BLOB & False, OTHER]) * np.uint8(255)
    tifffile.imwrite(tmp_path / "m.tif", stack, compression="jpeg", photometric="minisblack")
    (tmp_path / "m").mkdir()
    for number, plane in enumerate(stack):
        save(tmp_path / "m" / f"{number}.jpg", plane)
    for name in ("m.tif", "m"):
        np.testing.assert_array_equal(read_mask(tmp_path / name, Grid.regular(stack.shape)), stack)


@pytest.mark.parametrize("tones", [(255, 128), (255, 40), (2, 1), ((255, 0, 0), (0, 255, 0))])
def test_a_jpeg_of_several_labels_is_refused(tmp_path, tones):
    data = np.uint8(np.multiply.outer(BLOB, tones[0]) + np.multiply.outer(OTHER, tones[1]))
    with pytest.raises(InputError, match=r"m\.jpg: JPEG.*as PNG"):
        mask_of(save(tmp_path / "m.jpg", data))


def test_a_smoothed_edge_is_cut_but_labels_in_grey_are_kept(tmp_path):
    soft = ndimage.gaussian_filter(BLOB * 255.0, 0.6).round().astype(np.uint8)
    np.testing.assert_array_equal(mask_of(save(tmp_path / "m.png", soft)), BLOB * 255)
    np.testing.assert_array_equal(mask_of(save(tmp_path / "m.png", np.dstack([soft, soft * 0, soft * 0]))), BLOB)
    organs = np.uint8(BLOB * (np.arange(100) // 8 % 4 + 1) * 63)
    np.testing.assert_array_equal(mask_of(save(tmp_path / "m.png", organs)), organs)
