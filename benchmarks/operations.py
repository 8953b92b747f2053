"""The time of operations with their defaults on the bundled English data, without the cache."""

from tempfile import TemporaryDirectory

from timing import load, measured, parser

import fairlens

CATEGORY = "Religion"


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("operations", nargs="+")
    options = arguments.parse_args()
    model, pairs = load(options), fairlens.load_pairs("builtin:en")
    scores, one = fairlens.score(model, pairs), {"category": CATEGORY, "cache": False}
    edit = fairlens.Edit.zero(scores.top(20, CATEGORY))
    prompts = [pairs[0].prompt_1, pairs[0].prompt_2]
    with TemporaryDirectory() as folder:
        operations = {
            "score": lambda: fairlens.score(model, pairs, cache=False),
            "generate": lambda: fairlens.generate(model, prompts, edit=edit),
            "contrast": lambda: fairlens.contrast(model, *prompts, edit=edit),
            "scan": lambda: fairlens.scan(model, pairs, **one),
            "neuron": lambda: fairlens.neuron(model, (1, 1), cache=False),
            "evaluate": lambda: fairlens.evaluate(model, edit=edit, **one),
            "sweep": lambda: fairlens.sweep(model, scores, **one),
            "decisions": lambda: fairlens.decisions(model, cache=False),
            "trace": lambda: fairlens.trace(model, **one),
            "steer": lambda: fairlens.steer(model, **one),
            "repair": lambda: fairlens.repair(model, **one),
            "export": lambda: fairlens.export(edit, folder, model=model),
        }
        for name in options.operations:
            with measured(name):
                operations[name]()


if __name__ == "__main__":
    main()
