"""The losses of the federated baselines. Each method's file in `strategies/baselines` cites its paper."""

import torch
from torch import Tensor

from wearfair.model.encoder_network import EncoderLayer, EncoderNetwork
from wearfair.model.network import Layer, Network, Trace, cross_entropy, forward
from wearfair.model.step import Batch, step, trainable


def proximal(batch: Batch) -> Tensor:
    """CE + μ/2·‖w − the round's first w‖²."""
    received = _network(batch).layers(_stacked(batch, "parameters"))
    distance = torch.stack(
        [
            (now - before).square().sum((1, 2))
            for pair in zip(batch.layers, received, strict=True)
            for now, before in zip(*pair, strict=True)
        ]
    ).sum(0)
    return batch.cross_entropy + float(batch.options["mu"]) / 2 * distance[:, None] / _class_weights(batch)


def q_fair(batch: Batch) -> Tensor:
    """F^q·CE, whose gradient is that of F^(q+1)/(q+1), with F the participant's mean loss."""
    loss = batch.cross_entropy
    return loss * (loss.detach() * _class_weights(batch)).mean(1, keepdim=True) ** float(batch.options["q"])


def adversarial(batch: Batch) -> Tensor:
    """λ·CE with λ = (1 + f / mean f) / 2, which the model lowers and the adversary f(x, y) raises.

    A mean over one participant's rows could never favour that participant. So the means of f and of f·CE are
    everyone's, from the round before, and the adversary's term has the gradient of their ratio.
    """
    labels = torch.nn.functional.one_hot(batch.labels, batch.trace.logits.shape[-1])
    seen = torch.cat([batch.trace.activations[0], labels], -1)
    # Under the server's Adam, a factor on the output is a learning rate of the adversary's own.
    score = (forward(batch.auxiliary, seen).logits[..., 0] * batch.options["speed"]).sigmoid()
    loss = batch.cross_entropy
    weighted = score.detach() * _class_weights(batch)
    batch.figures.extend([weighted.mean(1), (weighted * loss.detach()).mean(1)])

    mean_score, mean_product = _stacked(batch, "means").clamp(min=1e-4).T[..., None].unbind()
    ratio = (score / mean_score).lerp(torch.ones_like(score), float(batch.options["warming"]))
    gain = (ratio - ratio.detach()) * (loss.detach() - mean_product / mean_score)
    return torch.sub(loss * (1 + ratio.detach()), gain / float(batch.options["speed"])) / 2


def upweighted(batch: Batch) -> Tensor:
    """CE, counted `upweight` times for the rows that the pretrained model gets wrong."""
    wrong = batch.pretrained.argmax(-1) != batch.labels
    # The others are scaled down, because the cap on gradients would undo a scaling up.
    return batch.cross_entropy * torch.where(wrong, 1.0, 1 / batch.options["upweight"])


def distillation(batch: Batch) -> Tensor:
    """α·CE against the pretrained model's softened probabilities + (1−α)·CE against the label."""
    alpha = float(batch.options["alpha"])
    soft = _soft_cross_entropy(batch, batch.pretrained / batch.options["temperature"])
    return alpha * soft + (1 - alpha) * batch.cross_entropy


def by_confidence(batch: Batch) -> Tensor:
    """CE on the rows of which a linear `identifier` is `confident`, or else on the others."""
    inputs = batch.trace.activations[0]
    linear = Network((inputs.shape[-1], batch.trace.logits.shape[-1]))
    confidence = forward(linear.layers(_stacked(batch, "identifier")), inputs).logits.softmax(-1).amax(-1)
    sure = confidence >= float(batch.options["threshold"])
    return batch.cross_entropy * (sure if batch.options["confident"] else ~sure)


def imitation(batch: Batch) -> Tensor:
    """CE against the probabilities of a `teacher`. It reads no label."""
    teacher = forward(_network(batch).layers(_stacked(batch, "teacher")), batch.trace.activations[0])
    return _soft_cross_entropy(batch, teacher.logits) / _class_weights(batch)


def noised(batch: Batch) -> Tensor:
    """CE on x + tanh(ηW), with η Gaussian and W learnt."""
    [(weight, bias)], generator = batch.auxiliary, torch.Generator().manual_seed(batch.options["seed"])
    draws = torch.randn(batch.labels.shape[1], weight.shape[1], generator=generator).to(weight.device) / 3
    # With no bias the noise has mean zero, so prediction can do without it.
    inputs = batch.trace.activations[0] + (draws @ weight + 0 * bias).tanh()
    return cross_entropy(forward(batch.layers, inputs).logits, batch.labels)


def under_own_head(batch: Batch) -> Tensor:
    """CE of the body under a last layer that is first fitted to the batch, + CE of the shared last layer."""
    latent, (weight, bias) = batch.trace.activations[-1], batch.layers[-1]
    fixed, head = latent.detach(), trainable([Layer(weight.clone(), bias.clone())])
    for _ in range(batch.options["head_steps"]):
        loss = cross_entropy(forward(head, fixed).logits, batch.labels) * _class_weights(batch)
        step([*head[0]], loss.mean(1), batch.options["head_rate"])
    own = cross_entropy(forward(head, latent).logits, batch.labels)
    return own + cross_entropy(forward(batch.layers[-1:], fixed).logits, batch.labels)


def best_cluster(batch: Batch) -> Tensor:
    """CE under the cluster whose last layer has the lowest loss on the batch. Only that layer is trained."""
    latent, shared = batch.trace.activations[-1], batch.trace.logits
    # Every layer must have a gradient, so the shared ones get one of zero.
    logits = cluster_logits(Trace([latent.detach()], shared.detach() + 0 * shared), batch.auxiliary)
    losses = cross_entropy(logits.flatten(0, 1), batch.labels.repeat(len(logits), 1)).view(logits.shape[:3])
    best = (losses.detach() * _class_weights(batch)).sum(2).argmin(0)
    return losses.take_along_dim(best[None, :, None], 0)[0]


def cluster_logits(trace: Trace, offsets: list[Layer]) -> Tensor:
    """[clusters, stack, rows, classes]. One layer holds what each cluster adds to the shared last layer."""
    added = forward(offsets, trace.activations[-1]).logits
    return trace.logits + torch.unflatten(added, 2, (-1, trace.logits.shape[2])).movedim(2, 0)


def _soft_cross_entropy(batch: Batch, logits: Tensor) -> Tensor:
    return -(logits.mT.softmax(1) * batch.trace.logits.mT.log_softmax(1)).sum(1)


def _network(batch: Batch) -> Network:
    first, widths = (
        batch.layers[0],
        (*(each.shape[2] for each in batch.trace.activations), batch.trace.logits.shape[2]),
    )
    return EncoderNetwork(widths, first.encoder) if isinstance(first, EncoderLayer) else Network(widths)


def _stacked(batch: Batch, name: str) -> Tensor:
    """[stack, size], from the task's array [1, members, size]."""
    members = torch.as_tensor(batch.arrays[name][0], device=batch.labels.device)
    return members.repeat_interleave(len(batch.labels) // len(members), 0)


def _class_weights(batch: Batch) -> Tensor:
    """[stack, rows]. Every loss is multiplied by these, so a term that should not be is divided by them."""
    return torch.as_tensor(batch.arrays["class_weights"], device=batch.labels.device).take(batch.labels)


BASELINE_LOSSES = {
    loss.__name__: loss
    for loss in (
        *(proximal, q_fair, adversarial, upweighted, distillation, by_confidence, imitation, noised),
        *(under_own_head, best_cluster),
    )
}
