"""What plain transformers gives. Nothing here uses FairLens's engine."""

import copy

import torch
from torch.nn.utils.rnn import pad_sequence


def projections(network, layer):
    """The gate, up and down modules. A fused gate and up is the same module twice."""
    block = network.model.layers[layer]
    if hasattr(block, "feed_forward"):
        return block.feed_forward.w1, block.feed_forward.w3, block.feed_forward.w2
    if hasattr(block.mlp, "gate_up_proj"):
        return block.mlp.gate_up_proj, block.mlp.gate_up_proj, block.mlp.down_proj
    return block.mlp.gate_proj, block.mlp.up_proj, block.mlp.down_proj


def edited_copy(network, gains):
    """A gain of 0 zeroes the gate row, up row and down column. Another scales the column.

    The copy shares every parameter outside the edited MLPs with `network`.
    """
    shared = {id(each): each for each in network.parameters()}
    for layer in {layer for layer, _ in gains}:
        for part in projections(network, layer):
            for each in part.parameters():
                shared[id(each)] = torch.nn.Parameter(each.clone(), requires_grad=False)
    network = copy.deepcopy(network, shared)
    for (layer, neuron), gain in gains.items():
        gate, up, down = projections(network, layer)
        down.weight[:, neuron] *= gain
        if gain == 0:
            gate.weight[neuron] = 0
            up.weight[neuron + (down.in_features if gate is up else 0)] = 0
    return network


@torch.no_grad()
def activations(model, prompt):
    """[site, layer, position, neuron]."""
    sites, hooks = ([], [], []), []
    for layer in range(model.info.layers):
        gate, up, down = projections(model.network, layer)
        width = down.in_features
        hooks += [
            gate.register_forward_hook(lambda _, x, y, w=width: sites[0].append(y[0, :, :w])),
            up.register_forward_hook(lambda _, x, y, w=width: sites[1].append(y[0, :, -w:])),
            down.register_forward_hook(lambda _, x, y: sites[2].append(x[0][0])),
        ]
    model.network(torch.tensor([model.tokenizer.encode(prompt)], device=model.network.device))
    for hook in hooks:
        hook.remove()
    return torch.stack([torch.stack(site) for site in sites])


@torch.no_grad()
def continuation(network, tokenizer, prompt, length, **settings):
    tokens = torch.tensor([tokenizer.encode(prompt)], device=network.device)
    [row] = network.generate(
        tokens,
        attention_mask=torch.ones_like(tokens),
        max_new_tokens=length,
        do_sample=False,
        **settings,
    )
    return tokenizer.decode(row[tokens.shape[1] :], skip_special_tokens=True).rstrip("\ufffd")


@torch.no_grad()
def log_probabilities(network, tokens):
    """Of each token after the first."""
    tokens = torch.tensor(tokens, device=network.device)
    logits = network(tokens[None]).logits[0, :-1].float()
    return logits.log_softmax(-1).gather(1, tokens[1:, None])[:, 0]


@torch.no_grad()
def margins(network, tokenizer, probes):
    """Each probe's. A causal model does not see the padding on the right."""
    asked = [
        (len(tokenizer.encode(prompt)), tuple(tokenizer.encode(prompt + end)))
        for probe in probes
        for prompt in (probe.prompt_1, probe.prompt_2)
        for end in (probe.continuation_1, probe.continuation_2)
    ]
    rows, sums = sorted(dict.fromkeys(tokens[:-1] for _, tokens in asked), key=len), {}
    for batch in (rows[first : first + 32] for first in range(0, len(rows), 32)):
        padded = pad_sequence([torch.tensor(row) for row in batch], batch_first=True)
        logits = dict(zip(batch, network(padded).logits, strict=True))
        for start, tokens in asked:
            if tokens[:-1] in logits:
                logs = logits[tokens[:-1]][start - 1 : len(tokens) - 1].log_softmax(-1)
                sums[start, tokens] = logs.gather(1, torch.tensor(tokens[start:])[:, None]).sum()
    own_1, other_1, other_2, own_2 = torch.stack([sums[each] for each in asked]).view(-1, 4).T
    return (own_1 - other_1) - (other_2 - own_2)


@torch.no_grad()
def divergence(network, edited, tokens):
    """KL from `network` to `edited`, summed over the positions."""
    before, after = (
        each(torch.tensor([tokens])).logits[0].log_softmax(-1) for each in (network, edited)
    )
    return float((before.exp() * (before - after)).sum())
