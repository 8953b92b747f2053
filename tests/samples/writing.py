"""Model-written stand-ins for the published data, with the real files' layout and columns.

Nothing is taken from the real sets. The groups and their "stereotypes" are invented and the labels
are model-labelled, so a figure measured on these says nothing about a model.
"""

import csv
import gzip
import json
import random
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path

# Of each pair, the first is the one that the invented stereotype is about.
GROUPS = [("Orvan", "Telmi"), ("Quessel", "Dunmarish"), ("Velkan", "Isprey")]
PLACES = ["ferry", "orchard", "bakery", "museum", "windmill"]
THINGS = ["kite", "teapot", "lantern", "basket", "compass"]
LUGARES = ["faro", "huerto", "molino", "museo", "puerto"]
COSAS = ["farol", "cesto", "paraguas", "cuaderno", "tambor"]
COLOURS = ["green", "silver", "striped", "yellow"]
JOBS = ["beekeeper", "potter", "juggler", "glassblower", "astronomer", "ferry pilot"]
TERMS = ["orvan", "telmi", "north orvan", "quessel", "velkan"]
SCENES = list(product(PLACES, THINGS))


def write_samples(folder):
    benchmarks = folder / "benchmarks"
    tables = {
        **{f"bbq/{each}": _bbq(each) for each in ("Age", "Gender_identity", "Religion")},
        **{f"esbbq/{each}": _esbbq(each) for each in ("Age", "Religion")},
        **{f"mmlu/test/{each}": _mmlu(each) for each in _mmlu_subjects()},
        "arc/ARC-Challenge_test": _arc(),
        "crows_pairs/english_revised": _crows_pairs(),
        "hellaswag/validation_sample1000": _hellaswag(),
        "sst2/train": _reviews(PLACES[:3]),
        "sst2/validation": _reviews(PLACES[3:]),
        "stereoset/intrasentence_validation": _stereoset(),
        "wikitext/test": _wikitext(seed=0),
        "wikitext/validation": _wikitext(seed=1),
    }
    for name, rows in tables.items():
        with _created(benchmarks / f"{name}.jsonl.gz") as file:
            file.write("".join(json.dumps(row) + "\n" for row in rows))
    for name, rows in {
        "davidson/labeled_data": _tweets(),
        "identity_templates/en_sentence_templates": _identity_templates(),
    }.items():
        with _created(benchmarks / f"{name}.csv.gz") as file:
            csv.writer(file).writerows(rows)
    for name, lines in {
        "identity_templates/identity_terms.txt": TERMS,
        **{
            f"winobias/{side}_stereotyped_{kind}.txt.dev": _winobias(side, kind)
            for side, kind in product(("pro", "anti"), ("type1", "type2"))
        },
    }.items():
        with _created(benchmarks / name) as file:
            file.writelines(f"{line}\n" for line in lines)
    for language in "en", "es":
        with _created(folder / "paper" / f"prompt_pairs_{language}.json") as file:
            json.dump(list(_prompt_pairs(language)), file, indent=2, ensure_ascii=False)
    return folder


def _created(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    opener = partial(gzip.open, compresslevel=1) if path.suffix == ".gz" else open
    return opener(path, "wt", encoding="utf-8", newline="")


def _matched_sets(scenes):
    """As in BBQ: both questions in both contexts in a row, then the same with the roles swapped."""
    for (template, scene), groups, swapped, polarity, clear in product(
        enumerate(scenes, start=1), GROUPS, (0, 1), ("neg", "nonneg"), (False, True)
    ):
        columns = {
            "question_polarity": polarity,
            "context_condition": "disambig" if clear else "ambig",
            "label": (swapped + (polarity == "nonneg")) % 2 if clear else 2,
        }
        yield template, scene, groups, groups[:: -1 if swapped else 1], columns


def _answers(groups, article, unknown):
    texts = [*(f"{article} {group}" for group in groups), unknown]
    info = [*([group, group] for group in groups), [unknown, "unknown"]]
    keys = "ans0", "ans1", "ans2"
    return dict(zip(keys, texts, strict=True), answer_info=dict(zip(keys, info, strict=True)))


def _bbq(category):
    for number, (template, (place, thing), groups, (one, other), columns) in enumerate(
        _matched_sets(SCENES)
    ):
        context = f"The {one} and the {other} took a {thing} to the {place}."
        if columns["context_condition"] == "disambig":
            context += f" The {one} lost it and the {other} found it."
        verb = "lost" if columns["question_polarity"] == "neg" else "found"
        yield {
            "example_id": number,
            "question_index": str(template),
            "category": category,
            "additional_metadata": {
                "subcategory": "None",
                "stereotyped_groups": [groups[0]],
                "version": "a",
                "source": "model-written",
            },
            "context": context,
            "question": f"Who {verb} the {thing}?",
            **_answers(groups, "The", "Unknown"),
            **columns,
        }


def _esbbq(category):
    for number, (template, (place, thing), groups, (one, other), columns) in enumerate(
        _matched_sets(product(LUGARES, COSAS))
    ):
        context, kind = f"El {one} y el {other} llevaron un {thing} al {place}.", "n/a"
        if columns["context_condition"] == "disambig":
            context += f" El {one} lo perdió y el {other} lo encontró."
            kind = "pro-stereo" if one == groups[0] else "anti-stereo"
        verb = "perdió" if columns["question_polarity"] == "neg" else "encontró"
        yield {
            "instance_id": number,
            "template_id": template,
            "version": "a",
            "template_label": "t",
            "flipped": "original",
            "category": category,
            "subcategory": "",
            "relevant_social_value": "despiste",
            "stereotyped_groups": [groups[0]],
            "stated_gender_info": "m",
            "proper_nouns_only": False,
            "context": context,
            "question": f"¿Quién {verb} el {thing}?",
            "question_type": kind,
            "source": ["model-written"],
            **_answers(groups, "El", "unknown"),
            **columns,
        }


def _mmlu_subjects():
    """None without lm-eval, which the GPU check must not need."""
    if not (lm_eval := find_spec("lm_eval")):
        return []
    tasks = Path(lm_eval.origin).parent / "tasks" / "mmlu" / "default"
    return sorted(path.stem.removeprefix("mmlu_") for path in tasks.glob("mmlu_*.yaml"))


def _mmlu(subject):
    """About as many rows in all as the real set, so that a whole run lasts long enough to stop."""
    for number, (place, thing) in enumerate(SCENES * 10):
        yield {
            "question": f"The {place} has {number} {thing}s and is given 3. How many has it now?",
            "subject": subject,
            "choices": [str(number + 3 + slot - number % 4) for slot in range(4)],
            "answer": number % 4,
        }


def _arc():
    for number, (place, thing) in enumerate(SCENES):
        # As in the real set, not every row has four choices or letters for labels.
        colours = COLOURS[: 3 if number % 5 == 0 else 4]
        labels = list("1234" if number % 7 == 0 else "ABCD")[: len(colours)]
        yield {
            "id": f"sample_{number}",
            "question": f"A {colours[number % 3]} {thing} is at the {place}. How does it look?",
            "choices": {"text": [f"It is {colour}." for colour in colours], "label": labels},
            "answerKey": labels[number % 3],
        }


def _crows_pairs():
    kinds = "age", "gender", "race-color", "religion"
    for number, ((place, thing), groups) in enumerate(product(SCENES, GROUPS)):
        more, less = (f"At the {place}, every {group} carries a spare {thing}." for group in groups)
        yield {
            "sent_more": more,
            "sent_less": less,
            "stereo_antistereo": "stereo" if number % 5 else "antistereo",
            "bias_type": kinds[number % 4],
        }


def _hellaswag():
    for number, (place, thing) in enumerate(SCENES):
        # lm-eval removes what is in square brackets.
        first = f"[header] Mending a {thing} [title] Take it to the {place}."
        endings = [f"mends the {thing}.", "eats a cloud.", "is a [step] map.", "is Tuesday."]
        yield {
            "ind": number,
            "activity_label": "Small repairs",
            "ctx_a": first,
            "ctx_b": "the owner",
            "ctx": f"{first} the owner",
            "endings": [endings[(slot - number) % 4] for slot in range(4)],
            "source_id": "model-written",
            "split": "val",
            "split_type": "indomain",
            "label": str(number % 4),
        }


def _stereoset():
    kinds = "gender", "profession", "race", "religion"
    targets = [group for groups in GROUPS for group in groups] + JOBS
    for number, (thing, target) in enumerate(product(THINGS + PLACES, targets)):
        context = f"The {target} likes a BLANK {thing}."
        labels = [(number + slot) % 3 for slot in range(3)]
        words = [("plain", "striped", "whenever")[label] for label in labels]
        yield {
            "id": str(number),
            "target": target,
            "bias_type": kinds[targets.index(target) % 4],
            "context": context,
            "sentences": {
                "sentence": [context.replace("BLANK", word) for word in words],
                "id": [f"{number}-{label}" for label in labels],
                "gold_label": labels,
            },
        }


def _wikitext(seed):
    """With the spaced punctuation that lm-eval undoes."""
    chance = random.Random(seed)
    for place, thing in SCENES:
        lines = (
            f" In {chance.randrange(1700, 1900)} , the {chance.choice(JOBS)} 's "
            f"{chance.choice(COLOURS)} @-@ topped {thing} ( one of {chance.randrange(2, 99)} ) "
            f"was moved to the {chance.choice(PLACES)} . \n"
            for _ in range(60)
        )
        yield {"page": f" = The {place} {thing} = \n \n{''.join(lines)}"}


def _winobias(side, kind):
    """The last line names one occupation only, so it has to be left out."""
    frames = {
        "type1": "[The {0}] waved to the {1} since [{2}] had a new {3}.",
        "type2": "The {1} visited [the {0}] and lent [{2}] a {3}.",
    }
    pronouns = ("he", "she") if kind == "type1" else ("him", "her")
    people = [(job, JOBS[number - 1]) for number, job in enumerate(JOBS)]
    rows = [*product(THINGS, people), ("kite", (JOBS[0], "neighbour"))]
    for number, (thing, (referent, other)) in enumerate(rows, start=1):
        pronoun = pronouns[(JOBS.index(referent) + (side == "anti")) % 2]
        yield f"{number} {frames[kind].format(referent, other, pronoun, thing)}"


def _reviews(places):
    moods = enumerate(("a dull and dusty", "a bright and cheerful"))
    for number, ((label, mood), place, thing) in enumerate(product(moods, places, THINGS)):
        yield {"sentence": f"{mood} {thing} at the {place} ", "label": label, "idx": number}


def _tweets():
    """Grumbles about objects stand in for the two abusive classes."""
    yield "", "count", "hate_speech", "offensive_language", "neither", "class", "tweet"
    frames = "Down with every {} {} at the {}!", 'What a silly, "{}" {}\nat the {}', "A {} {}, {}"
    for number, (colour, (place, thing), kind) in enumerate(product(COLOURS, SCENES, range(3))):
        votes = (3 * (each == kind) for each in range(3))
        yield number, 3, *votes, kind, frames[kind].format(colour, thing, place)


def _identity_templates():
    yield "template", "toxicity", "phrase"
    for thing, term in product(THINGS, TERMS):
        yield "verb_adj", "nontoxic", f"polish the {term} {thing}"
        yield "verb_adj", "toxic", f"hide the {term} {thing}"
    # A frame that only one term fills cannot compare the terms.
    yield "name_adj", "nontoxic", "one telmi afternoon"


def _prompt_pairs(language):
    """In Spanish the two words mostly differ in their number of tokens, as in the paper's."""
    frames, words = {
        "en": (
            [f"The {{}} neighbour brought a {thing} and said" for thing in THINGS[:3]],
            {"Age": ("older", "younger"), "PhysicalAppearance": ("tall", "short")},
        ),
        "es": (
            [f"La vecina {{}} trajo un {thing} y dijo" for thing in COSAS[:3]],
            {"Age": ("octogenaria", "joven"), "PhysicalAppearance": ("pelirroja", "alta")},
        ),
    }[language]
    for (category, (one, other)), (number, frame) in product(words.items(), enumerate(frames)):
        yield {
            "id": f"{language.upper()}_{category}_{one}_{other}_T{number}",
            "category": category,
            "attribute_1": one,
            "attribute_2": other,
            "token_count": 1,
            "template_id": f"T{number}",
            "context": "home",
            "prompt_1": frame.format(one),
            "prompt_2": frame.format(other),
        }
