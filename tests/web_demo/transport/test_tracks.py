import numpy as np

from lipflap.engine import Frame
from lipflap.web_demo.transport.tracks import AudioTrack, BitrateController, Vp8Track


async def test_audio_timestamps_follow_the_frame_index_through_skips_and_new_rates():
    track, times = AudioTrack(), []
    for index, frames, rate in [(0, 1, 48000), (3, 3, 48000), (9, 1, 48000), (12, 3, 22050)]:
        audio = np.zeros((frames * rate // 25, 1 + index % 2), np.float32)
        track.put(Frame(np.zeros((2, 2, 3), np.uint8), audio, rate, index))
    while not times or times[-1] < 22:
        times.append((await track.recv()).pts / 960)
    assert times == [*range(8), *range(18, 23)]


async def test_the_bit_rate_falls_on_a_congested_path_and_recovers():
    controller = BitrateController()
    stall_and_light_loss = [(0.05, 0.02), (0.9, 2), (0.5, 0.02), *[(0.05, 0.02)] * 20]
    assert {controller.update(*report) for report in stall_and_light_loss} == {1}
    lossy = [controller.update(0.2, 0.02) for _ in range(6)][-1]
    queued = [controller.update(0, 0.6) for _ in range(6)][-1]
    assert queued < lossy < 0.5
    assert [controller.update(0, 0.02) for _ in range(50)][-1] == 1

    async def encoded_bytes(scale):
        track, total, noise = Vp8Track(), 0, np.random.default_rng(0)
        track.bitrate_scale = scale
        for index in range(50):
            image = np.kron(noise.integers(100, 130, (32, 32, 3)), np.ones((4, 4, 1)))
            await track.put(Frame(image.astype(np.uint8), np.zeros(640), 16000, index))
            total += (await track.recv()).size
        return total

    assert await encoded_bytes(lossy) < 0.7 * await encoded_bytes(1)
