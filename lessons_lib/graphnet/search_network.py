"""The graph network of the learned search. It says where to grow a tree, what to read from it, and when to stop.

    down    a node's context is made from its parent's, once, when the node is added
    up      each node sends a message, and every root action keeps the largest in each channel
    read    those give a policy, and the value of computation: how much better more calls should make it
    grow    contexts and that reading give a logit to every untried action in the tree

The last layers start at zero. So before training the tree grows uniformly at random, and is ignored.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lessons_lib.graphnet.beliefs import Beliefs
from lessons_lib.graphnet.encoders import Encoder
from lessons_lib.graphnet.levels import levels_of
from lessons_lib.graphnet.policy import ILLEGAL, BlockLayers
from lessons_lib.graphnet.pooling import strongest_senders
from lessons_lib.graphnet.record import MIN_LOG_PRIOR, NODE_FEATURES, Record
from lessons_lib.rl.networks import linear, mlp
from lessons_lib.search.tree import NONE, ROOT, Trees

#: Adam moves every weight at about the same speed. Logits must span several units, so their layers are scaled up.
GAIN = 3.0
#: The same for the weights of a path's log probability and its advantage in a message.
PATH_GAINS = torch.tensor([3.0, 10.0])
#: Before training, the network thinks that every call is worth making.
FIRST_LOG_GAIN = -4.0
#: The gain from a call spans several powers of ten. Where it is small its gradient is faint, so a shortcut learns
#: which power of the policy's doubt it follows, and carries that over from the states where it is large.
DOUBT_GAIN, MIN_DOUBT = 10.0, 1e-4


def doubt(policy: Tensor) -> Tensor:
    """The chance that two draws from a policy [..., A] differ, or `MIN_DOUBT` if that is more."""
    return (1 - policy.square().sum(-1)).clamp(min=MIN_DOUBT)


class Nodes(NamedTuple):
    """What the network makes of each node, once."""

    messages: Tensor  # [..., C] less the part that depends on the path
    edge_logits: Tensor  # [..., A] for growing by each of its actions
    newest_bonus: Tensor  # [...] added to those while it is the latest node


class Reading(NamedTuple):
    """What it makes of S prefixes of each of T trees."""

    log_policy: Tensor  # [T, S, A]
    branch_bonus: Tensor  # [T, S, A] added to the growth logits under each root action
    log_gain: Tensor  # [T, S] the log of the fall in regret that it expects of each further call


class SearchNetwork(nn.Module):
    """An encoder, the beliefs that it is shown under noise, and a graph network of `width` units and `channels`.

    Of your own `layers`, `message` maps a context to a message, and `update` a node and its parent's context to a new
    one.
    """

    #: The difference between two actions' values that is worth noticing. Training measures it.
    advantage_unit: Tensor

    def __init__(
        self,
        encoder: Encoder,
        beliefs: Beliefs | None,
        width: int,
        channels: int,
        generator: torch.Generator,
        layers: BlockLayers,
    ) -> None:
        super().__init__()
        self.encoder, self.beliefs = encoder, beliefs
        self.width, self.channels = width, channels
        self.register_buffer("advantage_unit", torch.tensor(0.1 * encoder.value_scale))

        def head(*sizes: int) -> nn.Module:
            return mlp(sizes, generator, output_gain=0.0)

        self.embed = linear(len(NODE_FEATURES), width, generator, gain=1.5)
        update, message = layers.build("update", width, width), layers.build("message", width, channels)
        self.update = nn.GRUCell(width, width) if update is None else update
        self.message = mlp([width, width, channels], generator) if message is None else message
        self.path_weights = nn.Parameter(torch.randn(channels, 2, generator=generator) * torch.tensor([0.1, 0.3]))
        self.branch = linear(2 * channels + 3, width, generator)
        # Reading.
        self.policy_head = head(width, width, 1)
        self.policy_shortcut = linear(channels + 1, 1, generator, gain=0.0)
        # Growing.
        self.node_growth = head(width, width, 6)
        self.branch_growth = head(width + 4, width, 1)
        # Stopping.
        self.stopping_head = head(width + 4, width, 1)
        self.stopping_shortcut = linear(1, 1, generator, gain=0.0)

    def contexts(self, parents: Tensor, features: Tensor) -> Tensor:
        """The contexts [n, H] of nodes with these features, from their parents'. A root's parent has zeros."""
        contexts: Tensor = self.update(torch.relu(self.embed(features)), parents)
        return contexts

    def nodes(self, contexts: Tensor, record: Record, places: tuple[np.ndarray, np.ndarray | int]) -> Nodes:
        """From the contexts [n, H] of the nodes at `places` in a record."""
        columns = record.log_prior, record.same_action, record.path
        log_prior, same_action, path = (torch.from_numpy(column[places]) for column in columns)
        # An edge's logit is linear in what is known of it, with weights that depend on its node's context.
        weights = GAIN * self.node_growth(contexts)
        base, by_prior, by_repeat, by_path, by_advantage, newest = weights[..., None].unbind(1)
        of_node = base + by_path * path[:, :1] + by_advantage * torch.asinh(4 * path[:, 1:])
        edge_logits = of_node + by_prior * log_prior + by_repeat * same_action
        return Nodes(GAIN * self.message(contexts), edge_logits, 2 * newest[:, 0])

    def read(self, trees: Trees, record: Record, rows: np.ndarray, sizes: np.ndarray, messages: Tensor) -> Reading:
        """Read the prefixes of `sizes` [T, S] of the trees in `rows` [T], whose nodes send `messages` [T, n, C]."""
        weights = PATH_GAINS * self.path_weights
        arguments = record, trees.children, rows, sizes, messages.detach().numpy(), weights.detach().numpy()
        senders, paths, counts = map(torch.from_numpy, strongest_senders(*arguments))
        pooled = messages.gather(1, senders.flatten(1, 2)).view(senders.shape) + (paths * weights).sum(-1)

        # What matters of an action is how its messages compare with the best action's.
        barred = torch.from_numpy(np.where(record.legal[rows, None, ROOT, :, None], np.float32(0), np.float32(ILLEGAL)))
        gaps = torch.asinh(pooled - (pooled + barred).amax(2, keepdim=True))
        log_prior = torch.from_numpy(record.root_log_prior[rows[:, None], sizes - 1, :, None])
        counts = counts[..., None]
        inputs = gaps, torch.asinh(pooled), log_prior / 3, counts.sign(), counts.log1p() / 2
        branches = torch.relu(self.branch(torch.cat(inputs, dim=-1)))
        change = self.policy_head(branches) + self.policy_shortcut(torch.cat([gaps, log_prior], dim=-1))
        log_policy = (log_prior + GAIN * change + barred).log_softmax(2)

        with torch.no_grad():  # Growing and stopping see the policy, and may not bend it to suit themselves.
            size = torch.from_numpy(sizes).float()[..., None, None].expand_as(counts)
            progress = log_policy.exp(), log_policy.clamp(min=MIN_LOG_PRIOR) / 3, counts / size, size.log() / 2
        summary = torch.cat([branches, *progress], dim=-1)
        bonus = 2 * GAIN * self.branch_growth(summary)
        log_gain = (GAIN * self.stopping_head(summary.detach()) + FIRST_LOG_GAIN + barred).logsumexp(2)
        log_gain = log_gain + DOUBT_GAIN * self.stopping_shortcut(doubt(progress[0][..., 0]).log()[..., None])
        return Reading(log_policy[..., 0], bonus[..., 0], log_gain[..., 0])

    def growth_logits(
        self, trees: Trees, record: Record, rows: np.ndarray, sizes: np.ndarray, nodes: Nodes, branch_bonus: Tensor
    ) -> Tensor:
        """A logit for every (node, action) of each prefix, [T, S, n, A]. It is ILLEGAL unless that is untried."""
        count = nodes.edge_logits.shape[1]
        numbers, size = np.arange(count), sizes[..., None]
        branches = torch.from_numpy(record.branch[rows, None, :count]).expand(-1, sizes.shape[1], -1)
        by_node = branch_bonus.gather(2, branches) + nodes.newest_bonus[:, None] * torch.from_numpy(numbers == size - 1)
        logits = nodes.edge_logits[:, None] + by_node[..., None]
        logits[:, :, ROOT] = branch_bonus  # Each of the root's actions starts a branch of its own.
        # A node's number says when it was added, so any prefix can be recovered from the finished tree.
        children = trees.children[rows, None, :count]
        untried = record.legal[rows, None, :count] & ((children == NONE) | (children >= size[..., None]))
        return torch.where(torch.from_numpy(untried & (numbers < size)[..., None]), logits, ILLEGAL)

    def forward(self, trees: Trees, record: Record) -> tuple[Reading, Tensor]:
        """Go over finished trees again, with gradients: the reading of every prefix, and its growth logits.

        There are N prefixes. Those beyond a tree's size repeat the whole tree.
        """
        levels, (batch, count) = levels_of(trees.parent, record.depth, trees.size), trees.parent.shape
        contexts = [torch.zeros(batch, self.width)]
        for features, parents in zip(levels.of(record.features), levels.parents, strict=True):
            contexts.append(self.contexts(contexts[-1].index_select(0, parents), features))
        parts = self.nodes(torch.cat(contexts[1:]), record, (levels.trees, levels.nodes))
        places = torch.from_numpy(levels.trees), torch.from_numpy(levels.nodes)
        nodes = Nodes._make(part.new_zeros(batch, count, *part.shape[1:]).index_put(places, part) for part in parts)
        rows, sizes = np.arange(batch), np.minimum(np.arange(1, count + 1), trees.size[:, None])
        reading = self.read(trees, record, rows, sizes, nodes.messages)
        return reading, self.growth_logits(trees, record, rows, sizes, nodes, reading.branch_bonus)
