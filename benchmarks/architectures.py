"""Checks four real architectures at full depth and a small width. It needs `transformers`.

    python benchmarks/architectures.py all|production [NAME...]

Each system's verdict is compared with running it by hand.
"""

import sys
import time
from typing import Any

import by_hand
import by_hand_production
import torch
import transformers as hf

import compliance

TEXT = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 64, "num_hidden_layers": 32}
TEXT |= {"num_attention_heads": 2, "num_key_value_heads": 2, "use_cache": False}
VISION = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2, "image_size": 32}
MODELS: dict[str, Any] = {
    "ResNet-50": lambda: hf.ResNetModel(
        hf.ResNetConfig(embedding_size=4, hidden_sizes=[8, 8, 16, 16])
    ),
    "ViT": lambda: hf.ViTModel(hf.ViTConfig(**VISION)),
    "Llama": lambda: hf.LlamaModel(hf.LlamaConfig(**TEXT)),
    "Mixtral": lambda: hf.MixtralModel(hf.MixtralConfig(**TEXT, num_local_experts=4)),
}


def main(tier: str, *names: str) -> None:
    systems = by_hand.SYSTEMS | by_hand_production.SYSTEMS
    torch.set_num_threads(1)
    for name in names or MODELS:
        for mode in ("eval", "train"):
            torch.manual_seed(0)
            model = MODELS[name]().train(mode == "train")
            side = 64 if name == "ResNet-50" else 32
            x = (
                torch.randn(2, 3, side, side)
                if name in ("ResNet-50", "ViT")
                else torch.randint(64, (2, 8))
            )
            print(f"{name}, {mode}, {len(list(model.parameters()))} parameters")
            for options in [{}] * (tier == "all") + [{"checks": "none", "under": tier}]:
                start = time.process_time()
                report = compliance.check(model, (x,), **options)
                print(f"  {options or 'default checks'}: {time.process_time() - start:.0f} s")
                for result in report.results:
                    theirs = by_hand.verdict(systems[result.check], model, (x,)) if options else ""
                    print(
                        f"    {result.check} {result.status} {result.reason or ''} {theirs!r:.120}"
                    )
                    for it in result.findings:
                        print("     ", it.rule, it.function, it.line, it.message, *it.notes[:3])


if __name__ == "__main__":
    main(*sys.argv[1:])
