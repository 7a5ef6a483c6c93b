import numpy as np
import pytest
from PyQt5.QtCore import Qt

from spcam import Region, Zoom

WHITE, RED, BLUE = (3, 3), (24, 8), (24, 24)


def test_the_scene_is_upright_and_the_cursor_reads_photons(user, window):
    frame = user.freeze()
    assert user.colour_on_screen(*WHITE).min() > 200 > 2 * user.colour_on_screen(*BLUE).max()
    user.move(user.pixel(5, 20))
    user.reads(window.image.readout, "Row 5, column 20")
    *digits, unit = window.image.readout.text().split(":")[1].split()
    assert unit == "photons"
    assert float("".join(digits)) == pytest.approx(frame.image[5, 20], rel=0.01)
    assert window.image.levels.item.axis.labelText == "photons/pixel"


def test_colour_and_colour_map(user, window):
    user.choose(window.image.levels.colour_map, "viridis")
    red, green, blue = user.colour_on_screen(*WHITE)
    assert min(red, green) > blue + 50  # its bright end is yellow
    user.click(window.image.displays["colour"])
    user.sees(lambda frame: frame.colour is not None)
    assert (user.colour_on_screen(*RED).argmax(), user.colour_on_screen(*BLUE).argmax()) == (0, 2)


def test_dragging_a_level_brightens_the_image_until_auto_is_back(user, window):
    user.freeze()
    levels, before = window.image.levels, user.colour_on_screen(*RED)[0]
    box, high = levels.item.vb, levels.high
    middle = np.mean(box.viewRange()[0])
    user.drag(user.at(box, middle, high), user.at(box, middle, 0.6 * high))
    assert levels.high == pytest.approx(0.6 * high, rel=0.05)
    assert not levels.auto.isChecked()
    assert user.colour_on_screen(*RED)[0] == pytest.approx(min(before / 0.6, 255), rel=0.07)
    user.click(levels.auto)
    assert levels.high == pytest.approx(high, rel=0.1)


def test_a_band_dragged_on_the_spectrum_makes_the_image(user, window, camera):
    user.wait(lambda: window.spectrum.plot.curves)
    assert window.spectrum.saturation.value() == camera.setup.saturation_counts
    box = window.spectrum.plot.getViewBox()
    user.drag(user.at(box, 480, 20_000), user.at(box, 420, 20_000))
    frame = user.freeze()
    assert frame.view.band_nm == pytest.approx((420, 480), abs=4)
    assert frame.image[BLUE] > 3 * frame.image[RED]

    user.drag(user.at(box, 450, 20_000), user.at(box, 650, 20_000))
    frame = user.freeze()
    assert frame.view.band_nm == pytest.approx((620, 680), abs=8)
    assert frame.image[RED] > 3 * frame.image[BLUE]

    user.click(window.spectrum.whole)
    user.sees(lambda frame: frame.view.band_nm is None)


def test_a_pixel_and_drawn_regions_give_spectra_and_trends(user, window, camera):
    user.click(user.pixel(*RED))
    user.click(window.image.tools["box"])
    user.drag(user.pixel(18, 20), user.pixel(27, 29))
    user.press("e")
    user.drag(user.pixel(7, 7), user.pixel(0, 0))
    frame = user.freeze()
    assert frame.view.regions == (Region(*RED), Region(18, 20, 10, 10), Region(0, 0, 8, 8, "ellipse"))

    def red_share(curve):
        return np.nansum(curve.yData[curve.xData > 560]) / np.nansum(curve.yData)

    red, blue, white = map(red_share, window.region_spectra.curves)
    assert red > white + 0.2 > blue + 0.4
    assert [curve.yData[-1] for curve in window.trend.curves] == pytest.approx(frame.region_means)
    assert window.trend.curves[1].yData[-1] == pytest.approx(frame.image[18:28, 20:30].mean(), rel=1e-4)

    user.drag(user.pixel(22, 24), user.pixel(12, 22))
    user.wait(lambda: camera.status.view.regions[1] == Region(8, 18, 10, 10))
    corner = window.image.canvas.box
    user.drag(user.at(corner, 28, 18), user.at(corner, 30, 22))
    user.wait(lambda: camera.status.view.regions[1] == Region(8, 18, 14, 12))
    user.click(user.pixel(12, 22), Qt.RightButton)
    user.wait(lambda: camera.status.view.regions == (Region(*RED), Region(0, 0, 8, 8, "ellipse")))
    user.press(Qt.Key_Delete)
    user.wait(lambda: not camera.status.view.regions and not window.image.canvas.regions.outlines)


def test_reflectance_against_a_captured_white(user, window):
    user.click(window.references.capture_white)
    user.reads(window.references.state, "white captured")
    user.click(window.image.displays["reflectance"])
    frame = user.freeze()
    assert frame.image[WHITE] == pytest.approx(1, abs=0.05)
    assert window.image.levels.item.axis.labelText == "reflectance"


def test_three_methods_side_by_side_with_their_misfits(user, window):
    user.click(window.image.compare)
    frame, comparison = user.freeze(), window.image.comparison
    assert list(comparison.images) == ["direct", "tikhonov", "net"]
    for method, item in comparison.images.items():
        np.testing.assert_array_equal(item.image, frame.comparison[method].image)
        user.reads(comparison.captions[method], f"misfit {frame.comparison[method].misfit:.2f}")
        assert item.getViewBox().viewRect().adjusted(-0.1, -0.1, 0.1, 0.1).contains(item.boundingRect())


def test_regions_stay_on_their_objects_through_a_zoom(user, window, camera):
    regions = (Region(8, 0, 8, 8), Region(9, 9), Region(20, 20, 8, 8))
    camera.configure(regions=regions)
    before, outlines = user.freeze().region_means, window.image.canvas.regions.outlines
    camera.configure(zoom=Zoom(2, 0, 0))
    frame = user.freeze()
    assert frame.view.regions == camera.status.view.regions
    assert frame.view.regions == (Region(16, 0, 16, 16), Region(18, 18), Region(40, 40, 16, 16))
    assert 4 * frame.region_means[0] == pytest.approx(before[0], rel=0.1)  # a pixel has a quarter of the area
    assert np.isnan(frame.region_means[2]) and np.isnan(frame.region_spectra[2]).all()
    assert [outline.isVisible() for outline in outlines] == [True, True, False]
    assert tuple(outlines[0].pos()) == (0, 16)
    user.click(window.image.full_field)
    assert user.freeze().view.regions == regions
    assert all(outline.isVisible() for outline in outlines)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_reflectance_in_an_unlit_band_is_blank_and_explained(user, window, camera):
    camera.capture_white()
    camera.configure(reflectance=True, band_nm=(340, 345), regions=[Region(*WHITE)], compare=True)
    assert np.isnan(user.freeze().image).all()
    user.reads(window.messages, "white reference is too dark")
    camera.configure(band_nm=None)
    assert user.freeze().image[WHITE] == pytest.approx(1, abs=0.05)
    assert 1 < window.image.levels.high < 2
