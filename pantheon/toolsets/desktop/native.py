"""The main monitor of macOS or Windows, driven through pynput."""

import contextlib

import mss
from PIL.Image import Image as Picture
from pynput import keyboard, mouse

from pantheon.core.errors import ToolError
from pantheon.toolsets.desktop.screen import Button, Point, capture


class NativeScreen:
    def __init__(self) -> None:
        self._mouse, self._keyboard = mouse.Controller(), keyboard.Controller()

    def size(self) -> Point:
        with mss.MSS() as camera:
            return camera.primary_monitor["width"], camera.primary_monitor["height"]

    def grab(self) -> Picture:
        return capture()

    def move(self, x: int, y: int) -> None:
        self._mouse.position = (x, y)

    def button(self, button: Button, down: bool) -> None:
        (self._mouse.press if down else self._mouse.release)(mouse.Button[button])

    def wheel(self, steps: int) -> None:
        self._mouse.scroll(0, -steps)

    def type(self, text: str) -> None:
        try:
            self._keyboard.type(text)
        except keyboard.Controller.InvalidCharacterException as error:
            raise ToolError(f"{error.args[-1]!r} cannot be typed on this system.") from error

    def press(self, keys: list[str]) -> None:
        if absent := [key for key in keys if len(key) > 1 and key not in keyboard.Key.__members__]:
            raise ToolError(f"This system's keyboard has no {absent[0]} key.")
        with contextlib.ExitStack() as held:
            for key in keys:
                held.enter_context(self._keyboard.pressed(keyboard.Key.__members__.get(key, key)))

    def close(self) -> None:
        pass
