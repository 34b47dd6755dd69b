# Trains a small Llama of `transformers` with the hand-written RMS norm and loss.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import torch
import torch.nn.functional as F
import transformers
from cross_entropy import IGNORED, make_cross_entropy
from rms_norm import make_rms_norm
from transformers.models.llama.modeling_llama import LlamaRMSNorm

rms_norm = make_rms_norm(torch.float32)
cross_entropy = make_cross_entropy(torch.float32)


class FusedRMSNorm(LlamaRMSNorm):
    def forward(self, x):
        y, _ = rms_norm(x.flatten(0, -2), self.weight, self.variance_epsilon)
        return y.view_as(x)


def fused_loss(logits, labels, **_):
    following = F.pad(labels[:, 1:], (0, 1), value=IGNORED).flatten()
    losses, _ = cross_entropy(logits.flatten(0, 1), following)
    return losses.sum() / (following != IGNORED).sum()


def make_llama(is_fused: bool, width: int = 16, layers: int = 1, dropout: float = 0.0):
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=4 * width,
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=2,
        attention_dropout=dropout,
        use_cache=False,
    )
    model = transformers.LlamaForCausalLM(config)
    if is_fused:
        model.loss_function = fused_loss
        for module in model.modules():
            if isinstance(module, LlamaRMSNorm):
                module.__class__ = FusedRMSNorm
    return model


def train(model, tokens, steps: int, rate: float = 0.01) -> torch.Tensor:
    """The loss of each step."""
    optimizer = torch.optim.AdamW(model.parameters(), rate)
    losses = []
    for _ in range(steps):
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    return torch.tensor(losses)


if __name__ == "__main__":
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokens = torch.randint(64, (2, 8), device=device)
    got, want = (train(make_llama(f).to(device), tokens, 5) for f in (True, False))
    torch.testing.assert_close(got, want)
    print(f"the losses match eager's: {got}")
