import torch

from lipflap.networks.keypoints import SpectrumEncoder


def test_the_spectrum_encoder_is_causal_and_chunks_equal_the_whole():
    torch.manual_seed(0)
    encoder = SpectrumEncoder(4, 40, 4, 16)
    spectra, loudness = torch.randn(2, 12, 160), torch.rand(2, 12, 4) * 3 - 2
    memory = torch.zeros(2, 2, 256)
    whole, last = encoder(spectra, loudness, memory)
    pieces, sizes = [], [1, 5, 1, 1, 4]
    for piece in zip(spectra.split(sizes, dim=1), loudness.split(sizes, dim=1), strict=True):
        code, memory = encoder(*piece, memory)
        pieces.append(code)
    assert whole.std(dim=1).max() > 0.01
    torch.testing.assert_close(torch.cat(pieces, dim=1), whole)
    torch.testing.assert_close(memory, last)
