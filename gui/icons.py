"""Line icons on a grid of 16 x 16."""

from PyQt5.QtCore import Qt
from PyQt5.QtGui import QIcon, QPainter, QPixmap
from PyQt5.QtSvg import QSvgRenderer

from spcam.gui import theme

_SOLID = 'fill="currentColor"'
_SHAPES = {
    "play": f'<path d="M4.5 3v10l8-5z" {_SOLID}/>',
    "pause": f'<path d="M4 3h2v10H4zM10 3h2v10h-2z" {_SOLID}/>',
    "stop": f'<path d="M4 4h8v8H4z" {_SOLID}/>',
    "previous": f'<path d="M3.5 3.5v9M12 3.5v9L6 8z" {_SOLID}/>',
    "next": f'<path d="M12.5 3.5v9M4 3.5v9L10 8z" {_SOLID}/>',
    "record": f'<circle cx="8" cy="8" r="4.5" {_SOLID}/>',
    "keep": '<path d="M2.5 8a5.5 5.5 0 1 0 1.8-4L2.5 5.7M2.5 2.5v3.2h3.2M8 5v3.3l2.2 1.4"/>',
    "image": '<path d="M2 3h12v10H2zM2 11l3.5-3.5L9 11l2-2 3 3"/>',
    "cube": '<path d="M8 1.8l5.5 3v6.4l-5.5 3-5.5-3V4.8zM2.5 4.8L8 8l5.5-3.2M8 8v6.2"/>',
    "open": '<path d="M2 3.5h4L7.5 5H14v7.5H2z"/>',
    "pixel": '<path d="M8 1.5v4M8 10.5v4M1.5 8h4M10.5 8h4M8 8h.1"/>',
    "box": '<path d="M2.5 3.5h11v9h-11z"/>',
    "ellipse": '<ellipse cx="8" cy="8" rx="6" ry="4.7"/>',
    "clear": '<path d="M4 4l8 8M12 4l-8 8"/>',
    "zoom": '<circle cx="7" cy="7" r="4.7"/><path d="M10.5 10.5L14 14M5 7h4M7 5v4"/>',
    "full": '<path d="M2.5 6V2.5H6M10 2.5h3.5V6M13.5 10v3.5H10M6 13.5H2.5V10"/>',
    "spcam": f'<path d="M2 2h12v12H2z"/><path d="M2 2h6v6H2zM8 8h6v6H8z" {_SOLID}/>',
}
_PIXELS = 64


def icon(name: str, colour: str = theme.TEXT) -> QIcon:
    made = QIcon()
    for mode, ink in ((QIcon.Mode.Normal, colour), (QIcon.Mode.Disabled, theme.DISABLED)):
        svg = (
            f'<svg viewBox="0 0 16 16"><g color="{ink}" stroke="{ink}" fill="none" stroke-width="1.3" '
            f'stroke-linecap="round" stroke-linejoin="round">{_SHAPES[name]}</g></svg>'
        )
        pixmap = QPixmap(_PIXELS, _PIXELS)
        pixmap.fill(Qt.GlobalColor.transparent)
        with QPainter(pixmap) as painter:
            QSvgRenderer(svg.encode()).render(painter)
        made.addPixmap(pixmap, mode)
    return made
