from lipflap.kernels import paste as reference
from lipflap.kernels.cpu.paste import paste

from .cases import largest_difference, pastings


def test_a_square_is_pasted_as_in_the_reference():
    for case in pastings():
        assert largest_difference(paste(*case), reference.paste(*case)) <= 3
