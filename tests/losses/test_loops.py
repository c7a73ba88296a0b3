"""What the three losses promise in a user's own loop."""

import copy
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from multiceleba import UserError
from reference_training import MOOWeighting
from tests.losses.loops import (
    LOSSES,
    Custom,
    batches,
    by_backward,
    in_micro_batches,
    loss_of,
    network,
    trained,
    whole,
)

each_loss = pytest.mark.parametrize("make", LOSSES.values(), ids=LOSSES)
close = partial(torch.testing.assert_close, atol=1e-5, rtol=0)
equal = partial(torch.testing.assert_close, atol=0, rtol=0)


@each_loss
def test_micro_batches_end_where_whole_batches_do(make):
    close(trained(make(), network(), in_micro_batches), trained(make(), network()))


def test_moos_two_forms_agree():
    close(trained(LOSSES["moo"](), network()), trained(LOSSES["moo"](), network(), by_backward))


@each_loss
def test_calls_on_micro_batches_all_count(make):
    criterion, twin, model, wanted = make(), make(), network(), 0
    for batch in batches(3):
        (loss_of(criterion, model, *batch) / 3).backward()
        wanted += torch.autograd.grad(loss_of(twin, model, *batch), model[0].weight)[0] / 3
    close(model[0].weight.grad, wanted)
    equal(criterion.state_dict(), twin.state_dict())


@each_loss
@pytest.mark.parametrize("backward", [whole, in_micro_batches])
def test_extra_passes_leave_the_running_statistics_and_the_random_numbers_alone(make, backward):
    (batch,), ends = batches(1), []
    for is_learning in (True, False):
        model = network(nn.Sequential(nn.BatchNorm1d(8), nn.Dropout()))
        backward(make().train(is_learning), model, *(tensor[:20] for tensor in batch))
        ends.append((model.state_dict(), torch.get_rng_state()))
    equal(*ends)


def test_moos_own_pass_sees_the_dropout_of_the_step():
    model, weighting = network(nn.Dropout()), MOOWeighting(4, lr=1)
    in_micro_batches(weighting, model, *next(batches()))
    close(weighting.multiplier, sum(parameter.grad.square().sum() for parameter in model.parameters()))


@each_loss
def test_evaluation_moves_nothing(make):
    criterion, model, batch = make(), network(), next(batches())
    with torch.no_grad():
        loss = loss_of(criterion, model, *batch)
        close(sum(criterion.micro_batches(model, *batch, size=4)), loss)
    close(loss_of(criterion.eval(), model, *batch), loss)
    equal(criterion.state_dict(), make().state_dict())


def with_scaler(criterion, scales, data, undo=True, dtype=None):
    model = network()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    for scale, batch in zip(scales, data, strict=True):
        scaler = torch.amp.GradScaler("cpu", init_scale=scale)
        optimizer.zero_grad()
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            loss = loss_of(criterion, model, *batch)
        scaler.scale(loss).backward()
        if undo:
            criterion.undo_if_overflowed(model)
        scaler.step(optimizer)
    return {"parameters": nn.utils.parameters_to_vector(model.parameters()), **criterion.state_dict()}


@each_loss
def test_a_scale_does_not_reach_the_weights(make):
    wanted = trained(make(), network())
    close(with_scaler(make(), [1024.0] * 8, batches(), undo=False), wanted)
    close(with_scaler(make(), [1024.0] * 8, batches(), undo=False, dtype=torch.float16), wanted, atol=0.01)


@each_loss
@pytest.mark.parametrize("skipped", [0, 2, 3])
def test_a_step_whose_gradient_overflows_is_forgotten(make, skipped):
    data, scales = list(batches()), [2.0 ** (30 if step == skipped else 8) for step in range(8)]
    overflowed = with_scaler(make(), scales, data, dtype=torch.float16)
    del data[skipped], scales[skipped]
    equal(overflowed, with_scaler(make(), scales, data, dtype=torch.float16))


class Steep(nn.Module):
    """A finite value with an infinite gradient."""

    def forward(self, inputs):
        return inputs + (inputs - inputs.detach()).sqrt()


@pytest.mark.parametrize(
    ("name", "backward", "spoilt"),
    [
        *[(name, loop, "loss") for name in ("moo", "groupdro") for loop in (whole, in_micro_batches)],
        ("moo", by_backward, "loss"),
        ("moo", by_backward, "gradient"),
        ("moo", whole, "gradient"),
    ],
)
def test_what_is_not_finite_moves_no_weight(name, backward, spoilt):
    criterion, model = LOSSES[name](), network(Steep() if spoilt == "gradient" else None)
    trained(criterion, network())
    before, (images, *labels) = copy.deepcopy(dict(criterion.named_buffers())), next(batches())
    images[3] *= torch.nan if spoilt == "loss" else 1
    backward(criterion, model, images, *labels)
    assert not model[0].weight.grad.isfinite().all()  # So that a scaler skips the step.
    equal(dict(criterion.named_buffers()), before)


class Wrapped(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.layers, self.wrap = network(), wrap

    def forward(self, *, pixels, gain, flag):
        assert flag
        return self.wrap(self.layers(pixels * gain))


@each_loss
@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: SimpleNamespace(logits=x),
        lambda x: {"features": x[:, :2], "logits": x},
        lambda x: (x.sum(), x),
    ],
    ids=["object", "dict", "tuple"],
)
def test_keyword_inputs_and_output_objects(make, wrap):
    data = [({"pixels": x, "gain": torch.ones(()), "flag": True}, *labels) for x, *labels in batches()]
    close(trained(make(), Wrapped(wrap), in_micro_batches, data), trained(make(), network()))


class Checkpointed(nn.Module):
    def __init__(self, layers, reentrant):
        super().__init__()
        self.layers, self.reentrant = layers, reentrant

    def forward(self, inputs):
        # As transformers does for frozen first layers. No tangent then enters the checkpoint.
        inputs = inputs.detach().requires_grad_()
        return self.layers[2:](checkpoint(self.layers[:2], inputs, use_reentrant=self.reentrant))


class WithoutRule(nn.Module):
    def forward(self, inputs):
        return inputs + 0 * torch.cdist(inputs, torch.ones(1, 8))


@pytest.mark.parametrize("backward", [whole, in_micro_batches, by_backward])
@pytest.mark.parametrize(
    ("model", "forward_mode"),
    [
        (lambda: network(Custom()), False),
        (lambda: network(WithoutRule()), False),
        (lambda: Checkpointed(network(), reentrant=True), False),
        (lambda: Checkpointed(network(), reentrant=False), True),
    ],
    ids=["custom function", "no rule", "reentrant", "checkpointed"],
)
def test_without_forward_mode_moo_gives_the_same(model, forward_mode, backward, caplog):
    caplog.set_level("INFO", "multiceleba")
    weighting = LOSSES["moo"]()
    close(trained(weighting, model(), backward), trained(LOSSES["moo"](), network()))
    assert caplog.text.count("a backward pass for each group") == (not forward_mode)


class StraightThrough(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def forward(self, inputs):
        if self.how == "detach":
            return inputs + (inputs.round() - inputs).detach()
        outputs = inputs.clone()
        with torch.no_grad():
            error = torch.cat([part.round() - part for part in inputs.chunk(2)])
            if self.how == "in place":
                outputs += error
        return outputs if self.how == "in place" else inputs + error


@pytest.mark.parametrize("how", ["no_grad", "in place"])
def test_moo_differentiates_nothing_under_the_models_no_grad(how):
    weighting = LOSSES["moo"]()
    wanted = trained(LOSSES["moo"](), network(nn.Sequential(Custom(), StraightThrough("detach"))))
    close(trained(weighting, network(StraightThrough(how))), wanted)
    assert weighting._slopes.forward_mode


class Copying(StraightThrough):
    def forward(self, inputs):
        return super().forward(inputs) * copy.deepcopy(torch.ones(8))


def test_the_traced_pass_allows_no_grad_and_copies(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda traced, **_: traced)
    weighting = MOOWeighting(4, lr=0.3, period=2, compile=True)
    wanted = trained(LOSSES["moo"](), network(StraightThrough("detach")))
    close(trained(weighting, network(Copying("no_grad"))), wanted)
    assert weighting._slopes.forward_mode


@each_loss
def test_extra_passes_run_the_models_hooks(make):
    models = network(), network()
    for model in models:
        model.register_forward_pre_hook(lambda _, inputs: inputs[0] / 2)
        model.register_forward_hook(lambda _, inputs, output: output / 2)
    close(trained(make(), models[0], in_micro_batches), trained(make(), nn.Sequential(models[1])))


@each_loss
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_does_not_round_the_state(make, dtype):
    model, data = network(), list(batches(4, size=257))  # bfloat16 has no 257.
    wanted = trained(make(), network(), data=data)
    torch.set_default_dtype(dtype)  # As Lightning does, beside the cast.
    try:
        equal(trained(nn.Sequential(make()).to(dtype)[0], model, data=data), wanted)
    finally:
        torch.set_default_dtype(torch.float32)
    assert {buffer.dtype for buffer in make().double().buffers()} == {torch.float64}
    assert all(buffer.is_meta for buffer in make().to("meta", dtype).buffers())


@each_loss
def test_a_step_needs_neither_float64_nor_a_value_from_the_device(make):
    criterion, model = make(), network()
    trained(criterion, model)
    assert {buffer.dtype for buffer in criterion.buffers()} == {torch.float32}
    data = [[tensor.to("meta") for tensor in batch] for batch in batches(2)]
    assert trained(criterion.to("meta"), model.to("meta"), whole, data)["parameters"].dtype == torch.float32


@each_loss
def test_mistakes_are_named(make):
    images, targets, groups = next(batches())
    with pytest.raises(UserError, match=r"a column for each class.*\(21, 1\)"):
        loss_of(make(), nn.Linear(5, 1), images, targets, groups)
    model, inputs = Wrapped(lambda x: {"out": x}), {"pixels": images, "gain": 1, "flag": True}
    with pytest.raises(UserError, match="output has none"):
        in_micro_batches(make(), model, inputs, targets, groups)
    for wrong in (groups.float(), groups[1:], groups.tolist()):
        with pytest.raises(UserError, match="a tensor of integers"):
            loss_of(make(), network(), images, targets, wrong)
    for number in (-1, 4):
        with pytest.raises(UserError, match=f"groups 0 to 3, and was given {number}"):
            loss_of(make(), network(), images, targets, groups.where(groups != 1, number))
    for wrong in (targets.int(), targets.float(), targets[:, None], targets.tolist()):
        with pytest.raises(UserError, match="one class number"):
            loss_of(make(), network(), images, wrong, groups)
    with pytest.raises(UserError, match="at least 1"):
        list(make().micro_batches(network(), images, targets, groups, size=0))


@pytest.mark.parametrize("backward", [whole, in_micro_batches, by_backward])
def test_what_moo_cannot_run_is_named(backward):
    images, *labels = next(batches())
    with pytest.raises(UserError, match="not as a function"):
        backward(MOOWeighting(4), lambda x: x, images, *labels)
    with pytest.raises(UserError, match="inputs are a tuple"):
        backward(MOOWeighting(4), network(), (images,), *labels)


def test_only_logit_adjustment_takes_soft_targets():
    images, targets, groups = next(batches())
    soft, criterion = torch.eye(3)[targets], LOSSES["logit-adjustment"]()
    close(loss_of(criterion, network(), images, soft, groups), criterion(network()(images), targets, groups))
    for name in ("moo", "groupdro"):
        with pytest.raises(UserError, match="one class number"):
            loss_of(LOSSES[name](), network(), images, soft, groups)
