import numpy as np
import pytest

from multiceleba import MultiCelebA
from multiceleba.benchmark import store
from multiceleba.datasets import building
from multiceleba.datasets.request import BuildRequest


def build(source, **options):
    return building.build(BuildRequest(source=source, labels_only=True, **options), source)


@pytest.mark.parametrize(
    ("biases", "images", "all_conflicting"),
    [("gender,age,mouth", 49_483, 5), ("gender,age,mouth,smiling", 45_897, 0)],
)
def test_the_rule_gives_the_known_counts(real_celeba, cli, tmp_path, biases, images, all_conflicting):
    printed = cli("build", "--source", real_celeba, "--labels-only", "--biases", biases, "--guiding", "0.953")
    (name,) = store.built_names(None)
    train = MultiCelebA(benchmark=name)
    assert name != "multiceleba"
    assert (len(train), (train.metadata["group"] == train.groups[-1]).sum()) == (images, all_conflicting)
    assert printed.count("95.3%") >= len(train.biases)
    assert ("with no image" in printed) == (all_conflicting == 0)


def test_another_target_is_a_custom_split_even_if_the_papers_values_guide_it(real_celeba, cli):
    cli("build", "--source", real_celeba, "--labels-only", "--target", "Blond_Hair", "--biases", "gender")
    assert store.built_names(None) == ["celeba-blond_hair-gender0-0.953"]
    train = MultiCelebA(benchmark="celeba-blond_hair-gender0-0.953").metadata
    assert train.groupby("target")["gender"].mean().tolist() == pytest.approx([0.953, 0.047], abs=1e-3)


def test_a_later_build_finds_the_copy_again(real_celeba, cli):
    cli("build", "--source", real_celeba, "--labels-only")
    cli(
        "build",
        "--labels-only",
        "--target",
        "blond_hair",
        "--biases",
        "gender",
        "--guiding",
        "0.9",
        "--name",
        "Blond",
    )
    train = MultiCelebA(benchmark="blond").metadata
    assert train.groupby("target")["gender"].mean().tolist() == pytest.approx([0.9, 0.1], abs=1e-3)


@pytest.mark.parametrize("shares", [(0.8,), (0.9, 0.6), (1.0, 0.5), (1.0,)])
def test_each_bias_gets_its_share_in_each_class(toy_copy, shares):
    train = build(toy_copy, name="x", guiding=",".join(map(str, shares))).split("train").metadata()
    for position, share in enumerate(np.broadcast_to(shares, 2)):
        guided = (train["group"].str[position] == "G").groupby(train["target"]).mean()
        assert guided.tolist() == pytest.approx([share, share], abs=0.01)


def test_a_seed_draws_other_images_of_the_same_cells(toy_copy):
    first, drawn, again = (
        build(toy_copy, name="x", guiding="0.7", seed=s).split("train") for s in (None, 1, 1)
    )
    assert first.cell_sizes.tolist() == drawn.cell_sizes.tolist()
    assert first.ids != drawn.ids == again.ids == sorted(drawn.ids)


def test_a_stated_guiding_value_overrides_the_rule(toy_copy):
    train = build(toy_copy, name="x", biases="Young=0", guiding="0.8").split("train").metadata()
    assert train.groupby("target")["age"].mean().tolist() == pytest.approx([0.8, 0.2], abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "not CelebA's official"),
        (["--name", "MultiCelebA"], "not CelebA's official"),
        (["--name", "../x"], "cannot be a name"),
        (["--name", "x", "--guiding", "95.3"], "fraction from 0.5"),
        (["--name", "x", "--guiding", "most"], "takes fractions"),
        (["--name", "x", "--guiding", "0.9,0.9,0.9"], "one for each of the 2"),
        (["--name", "x", "--biases", "age,high_cheekbones"], "is the target"),
        (["--name", "x", "--biases", "age=2"], "must be one of: 0, 1"),
        (
            ["--name", "x", "--biases", "gender,age,Bald,Bangs,Blurry,Chubby", "--guiding", "0.6"],
            "No training image is in",
        ),
    ],
)
def test_an_impossible_request_is_refused_and_builds_nothing(tiny_copy, cli_error, options, message):
    assert message in cli_error("build", "--source", tiny_copy, *options)
    assert store.built_names(None) == []


def test_a_misspelt_bias_is_found_before_any_download(cli_error, server):
    assert "Did you mean mouth" in cli_error(
        "build", "--biases", "gender,mout", "--mirror", server.url("good")
    )
    assert server.requests == []
