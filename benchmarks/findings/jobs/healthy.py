"""Healthy jobs of several shapes. The argument is a JSON object with `shape` and, for TraceML's edits, `traceml`."""

import contextlib
import json
import sys

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

options = json.loads(sys.argv[1])


def step_marker():
    """TraceML asks a plain loop to call `init` and to mark its steps. The Trainer and Lightning need no edit."""
    if not options.get("traceml"):
        return contextlib.nullcontext
    import traceml_ai

    traceml_ai.init(mode="auto")
    return traceml_ai.trace_step


def convolutions():
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 32, 3), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 10))


def images(count, **loader_options):
    data = TensorDataset(torch.randn(count, 3, 32, 32), torch.randint(10, (count,)))
    return DataLoader(data, batch_size=32, **loader_options)


def epochs():
    """Loader workers, evaluation after each epoch, and a checkpoint after each."""
    model, marked_step = convolutions(), step_marker()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    train, test = images(1200, shuffle=True, num_workers=2), images(200)
    for _ in range(4):
        model.train()
        for x, y in train:
            with marked_step(model):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(x), y).backward()
                optimizer.step()
        model.eval()
        with torch.no_grad():
            sum((model(x).argmax(1) == y).sum().item() for x, y in test)
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, "checkpoint.pt")


def accumulation():
    """Sequences of varying length, accumulated and clipped gradients, a scheduler."""
    model = nn.Sequential(nn.Embedding(500, 64), nn.TransformerEncoderLayer(64, 4, 256, batch_first=True))
    optimizer, marked_step = torch.optim.AdamW(model.parameters()), step_marker()
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100)
    texts = [torch.randint(500, (8, int(length))) for length in torch.randint(16, 64, (300,))]
    batches = iter(DataLoader(texts, batch_size=None))
    for _ in range(100):
        window = [next(batches) for _ in range(3)]
        with marked_step(model):
            for tokens in window:
                model(tokens).square().mean().backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        scheduler.step()


def adversarial():
    """Two models and two optimizers on each batch."""
    generator, critic = nn.Sequential(nn.Linear(64, 3072), nn.Unflatten(1, (3, 32, 32))), convolutions()
    optimizers, marked_step = [torch.optim.Adam(m.parameters()) for m in (critic, generator)], step_marker()
    for real, _ in images(2000):
        with marked_step(critic):
            fake = generator(torch.randn(len(real), 64))
            optimizers[0].zero_grad()
            (critic(fake.detach()).mean() - critic(real).mean()).backward()
            optimizers[0].step()
            optimizers[1].zero_grad()
            (-critic(fake).mean()).backward()
            optimizers[1].step()


def trainer():
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    config = GPT2Config(vocab_size=500, n_positions=64, n_embd=64, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0)
    texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(500, (400, 48))]
    arguments = TrainingArguments(
        "out", num_train_epochs=2, eval_strategy="epoch", save_strategy="epoch", report_to=[], use_cpu=True
    )
    Trainer(GPT2LMHeadModel(config), arguments, train_dataset=texts, eval_dataset=texts[:40]).train()


def lightning():
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = convolutions()

        def forward(self, x):
            return self.net(x)

        def training_step(self, batch, _):
            return nn.functional.cross_entropy(self(batch[0]), batch[1])

        def validation_step(self, batch, _):
            self.log("loss", nn.functional.cross_entropy(self(batch[0]), batch[1]))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    lightning.Trainer(max_epochs=3, accelerator="cpu").fit(Classifier(), images(1200, shuffle=True), images(200))


if __name__ == "__main__":
    torch.manual_seed(0)
    globals()[options["shape"]]()
