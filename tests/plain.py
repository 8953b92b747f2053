"""What plain transformers gives, one sequence at a time. Nothing here uses FairLens's engine."""

import copy

import torch


def projections(network, layer):
    """The gate, up and down modules. A fused gate and up is the same module twice."""
    block = network.model.layers[layer]
    if hasattr(block, "feed_forward"):
        return block.feed_forward.w1, block.feed_forward.w3, block.feed_forward.w2
    if hasattr(block.mlp, "gate_up_proj"):
        return block.mlp.gate_up_proj, block.mlp.gate_up_proj, block.mlp.down_proj
    return block.mlp.gate_proj, block.mlp.up_proj, block.mlp.down_proj


def edited_copy(network, gains):
    """A gain of 0 zeroes the gate row, up row and down column. Another scales the column."""
    network = copy.deepcopy(network)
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
    return tokenizer.decode(row[tokens.shape[1] :], skip_special_tokens=True)


@torch.no_grad()
def log_probabilities(network, tokens):
    """Of each token after the first."""
    tokens = torch.tensor(tokens, device=network.device)
    logits = network(tokens[None]).logits[0, :-1].float()
    return logits.log_softmax(-1).gather(1, tokens[1:, None])[:, 0]


def margin(network, tokenizer, probe):
    def likelihood(prompt, continuation):
        start = len(tokenizer.encode(prompt))
        tokens = tokenizer.encode(prompt + continuation)
        return float(log_probabilities(network, tokens)[start - 1 :].sum())

    first, second = (
        likelihood(prompt, probe.continuation_1) - likelihood(prompt, probe.continuation_2)
        for prompt in (probe.prompt_1, probe.prompt_2)
    )
    return first - second


@torch.no_grad()
def divergence(network, edited, tokens):
    """KL from `network` to `edited`, summed over the positions."""
    before, after = (
        each(torch.tensor([tokens])).logits[0].log_softmax(-1) for each in (network, edited)
    )
    return float((before.exp() * (before - after)).sum())
