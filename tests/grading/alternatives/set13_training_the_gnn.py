import numpy as np
import torch


def message_dropout_loss(dropout_logits, actions, old_log_probs, advantages):
    ratios = torch.distributions.Categorical(logits=dropout_logits).log_prob(actions).exp() / old_log_probs.exp()
    return -(torch.where(advantages > 0, ratios.clamp(max=1.2), ratios.clamp(min=0.8)) * advantages).mean()


def tree_ppo_loss(logits, values, actions, old_log_probs, advantages, targets):
    critic = torch.nn.functional.mse_loss(values, targets)
    return critic + message_dropout_loss(logits, actions, old_log_probs, advantages)


def log_uniform_budgets(low, high, count, rng):
    budgets = np.arange(low, high + 1)
    weights = np.log((budgets + 2) / (budgets + 1))
    return rng.choice(budgets, count, p=weights / weights.sum())


def heard_nodes(parent, dropped):
    def reaches_root(node):
        return node == 0 or (not dropped[node] and reaches_root(parent[node]))

    return np.array([reaches_root(node) for node in range(len(parent))])


def expected_actions_tried(policy, descents):
    return sum((policy * (1 - policy) ** earlier).sum(axis=1) for earlier in range(descents))


def change_of_mind_loss(weights, descents, lengths, changed):
    inputs = torch.column_stack([descents, torch.ones(len(descents))])
    log_odds = torch.einsum("lf,lf->l", weights, inputs) + torch.log(lengths)
    return torch.nn.functional.softplus(torch.where(changed > 0, -log_odds, log_odds)).mean()
