import pytest

from lipflap.engine.errors import InputError
from lipflap.trainers.presets import load_preset


def test_an_ablation_differs_from_its_base_only_where_it_says():
    base, ablation = load_preset("pose"), load_preset("pose-l1", steps=7, batch=None)
    assert ablation.losses == base.losses | {"ssim": 0, "l1": 1}
    assert (ablation.steps, ablation.batch, ablation.latent) == (7, base.batch, base.latent)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('base = "pose"\nstepz = 3', "unknown key 'stepz'"),
        ('base = "pose"\nsteps = "many"', "steps cannot be 'many'"),
        ('base = "pose"\nbatch = 0', "batch cannot be 0"),
        ('base = "pose"\nlearning_rate = nan', "learning_rate cannot be nan"),
        ('base = "pose"\nlosses = 3', "losses cannot be 3"),
        ('stage = "pose"', "'steps' is missing"),
        ("steps 3", "not valid TOML"),
        ('base = "mine.toml"', "its own base"),
    ],
)
def test_a_bad_preset_says_what_is_wrong(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        load_preset("mine.toml")


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(InputError, match=r"keypoints.*pose.*teacher"):
        load_preset("lips")
