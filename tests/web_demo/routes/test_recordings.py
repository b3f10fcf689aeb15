"""What `POST /recordings` refuses. The page's tests decode what it gives back."""

import numpy as np

from lipflap.engine import Frame
from lipflap.engine.outputs.video import write_video
from lipflap.web_demo.routes import recordings


async def test_what_cannot_be_remuxed_is_refused_with_its_cause(
    start_server, tmp_path, monkeypatch
):
    async def post(data, kind="video/mp4"):
        reply = await http.post("/recordings", data=data, headers={"Content-Type": kind})
        return reply.status, (await reply.read())[:80]

    frame = Frame(np.zeros((32, 32, 3), np.uint8), np.zeros(640, np.int16), 16000, 0)
    write_video(path := tmp_path / "one.mp4", [frame])
    monkeypatch.setattr(recordings, "MAX_HOSTED_BYTES", 100)
    async with start_server() as http:
        assert (await post(path.read_bytes()))[0] == 200
        assert await post(b"x", "video/avi") == (415, b"A recording is video/mp4 or video/webm.")
        status, text = await post(path.read_bytes(), "video/webm")
        assert status == 400 and text.startswith(b"the recording cannot be remuxed as webm: ")
    async with start_server(["ann"]) as http:
        http.headers["Authorization"] = f"Bearer {'ann' * 8}"
        assert (await post(path.read_bytes()))[0] == 413
