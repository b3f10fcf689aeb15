import pytest

from lipflap.engine.errors import InputError
from lipflap.networks.fomm import PUBLISHED, Sizes
from lipflap.trainers.loop import learning_rate
from lipflap.trainers.presets import load_preset, load_presets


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
        ('base = "fomm"\nsizes.sides = 3', "unknown key 'sizes.sides'"),
        ('base = "fomm"\nsizes.side = 100', "multiple of 128"),
        ('base = "fomm"\nsees = "li"', "use ii or base or ll"),
        ('base = "fomm"\nbeta1 = 1', "beta1 cannot be 1"),
        ('base = "font"\npose.stepz = 1', "unknown key 'stepz'"),
        ('base = "font"\npose = 1', "needs a table"),
        ('base = "pose"\naverage_checkpoints = 0', "average_checkpoints cannot be 0"),
        ('base = "keypoints-shipped"\nmax_missed_voice = 5', "max_missed_voice cannot be 5"),
        ('base = "keypoints"\nmax_missed_voice = 0.1', "max_missed_voice needs speech_filter"),
        ("stages = []", "stages cannot be"),
    ],
)
def test_a_bad_preset_says_what_is_wrong(tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(InputError, match=f"mine.toml: .*{message}"):
        load_preset("mine.toml")


def test_the_earlier_names_of_loss_terms_still_set_their_weights(tmp_path):
    (tmp_path / "mine.toml").write_text('base = "pose"\nlosses.fooling = 0.5')
    losses = load_preset(str(tmp_path / "mine.toml"), ["losses.critic=0.25"]).losses
    assert losses == load_preset("pose").losses | {"g": 0.5, "d": 0.25}


def test_an_unknown_name_lists_the_presets():
    with pytest.raises(InputError, match=r"keypoints.*pose.*teacher"):
        load_preset("lips")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_as_a_windows_editor_saves_it_gives_the_same_preset(tmp_path, encoding):
    text = '# Größe\r\nbase = "pose"\r\nwidth = 9\r\n\r\n[losses]\r\nkl = 2.0\r\n'
    (tmp_path / "pose.toml").write_bytes(text.encode(encoding))
    expected = load_preset("pose", ["width=9", "losses.kl=2.0"])
    assert load_preset(str(tmp_path / "pose.toml")) == expected
    assert (expected.width, expected.losses["kl"], expected.losses["ssim"]) == (9, 2, 1)


@pytest.mark.parametrize("path", ["timm/vgg16.tv_in1k", r"C:\new\vgg é.safetensors", "12"])
def test_a_changed_text_needs_no_quotes(path):
    assert load_preset("fomm", [f"backbone={path}"]).backbone == path


@pytest.mark.parametrize(
    ("change", "message"),
    [("widht=3", "unknown key 'widht'"), ("width", "key=value"), ("width=wide", "key=value")],
)
def test_a_bad_change_says_what_is_wrong(change, message):
    with pytest.raises(InputError, match=message):
        load_preset("pose", [change])


def test_a_change_reaches_the_stage_that_it_names_or_those_that_have_the_key():
    presets = load_presets("font-small", ["pose.seed=4", "backbone=mine"], steps=7)
    assert [(p.stage, p.seed, p.backbone, p.steps) for p in presets] == [
        ("fomm", 0, "mine", 7),
        ("sync", 0, "", 7),
        ("pose", 4, "", 7),
        ("predictor", 0, "", 7),
        ("font", 0, "mine", 7),
    ]


@pytest.mark.parametrize("size", ["", "-small"])
def test_fonts_ablations_change_one_thing_each(size):
    whole, no_vae, l1, no_sync = (
        {preset.stage: preset for preset in load_presets(f"font{name}{size}")}
        for name in ("", "-no-vae", "-l1", "-no-sync")
    )
    assert no_vae["pose"].latent == 0 < whole["pose"].latent
    assert l1["pose"].losses["ssim"] == 0 < l1["pose"].losses["l1"]
    assert l1["pose"].steps == no_vae["pose"].steps == whole["pose"].steps
    assert no_sync["font"].losses == whole["font"].losses | {"sync": 0} != whole["font"].losses


def test_the_fomm_and_font_presets_have_the_published_sizes_and_schedules():
    fomm, _, *fonts = load_presets("font")
    assert Sizes(**fomm.sizes) == Sizes(**load_preset("landmark-ll-le").sizes) == PUBLISHED
    rates = [learning_rate(fomm, round(share * fomm.steps)) for share in (0.59, 0.6, 0.89, 0.9)]
    assert rates == pytest.approx([2e-4, 2e-5, 2e-5, 2e-6])
    for preset in fonts:
        rates = [learning_rate(preset, step) for step in (preset.steps // 2, preset.steps)]
        assert rates == pytest.approx([1.1e-4, 2e-5])
