import pytest

from lipflap.engine import InputError
from lipflap.engine.devices.capture import DeviceInfo, select_device

DEVICES = [
    DeviceInfo(0, "USB Mic 2"),
    DeviceInfo(3, "USB Mic", is_default=True),
    DeviceInfo(7, "Kopfhörer", "/dev/video7"),
]


@pytest.mark.parametrize(
    ("wanted", "number"),
    [(None, 3), ("0", 0), ("usb mic", 3), ("mic 2", 0), (" HÖRER ", 7), ("/dev/video7", 7)],
)
def test_a_device_is_picked_by_number_name_path_or_part_of_its_name(wanted, number):
    assert select_device(DEVICES, wanted, "microphone").number == number


@pytest.mark.parametrize("wanted", ["2", "Yeti", "USB", ""])
def test_no_match_or_several_is_refused_with_the_choices(wanted):
    with pytest.raises(InputError, match=r"0: USB Mic 2; 3: USB Mic \(default\)"):
        select_device(DEVICES, wanted, "microphone")


def test_a_machine_with_none_is_told_to_plug_one_in():
    with pytest.raises(InputError, match="no webcam to use: plug one in"):
        select_device([], None, "webcam")
