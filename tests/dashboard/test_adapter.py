"""The Steer tab's adapter, in Chromium on a tiny model."""

import pandas
from playwright.sync_api import expect

import fairlens
from tests.dashboard.driving import open_tab, press, type_pair, unfold


def letters(text):
    return "".join(filter(str.isalnum, text))


def test_an_adapter_is_trained_examined_and_used(page, llama, tmp_path):
    prompts = ["The man said that", "The woman said that"]
    type_pair(page, *prompts)
    open_tab(page, "Steer")
    folder = page.get_by_label("The adapter's folder")
    folder.fill(str(tmp_path))
    press(page, "Load the adapter")
    expect(page.locator("#training-notice")).to_contain_text("has no mqar.json")
    unfold(page, "Training settings")
    folder.fill(str(path := tmp_path / "<i>new"))
    for label, value in ("Corpus", "builtin:en"), ("Tokens", "900"), ("Steps", "16"):
        page.locator("label", has_text=label).last.locator("input").fill(value)
    press(page, "Train an adapter")
    expect(page.locator("#adapter-summary")).to_contain_text("MQAR adapter <i>new")
    expect(page.locator("#adapter-losses .trace.scatter")).to_have_count(3)

    press(page, "Probe the layers")
    expect(page.locator("#recovery-summary")).to_contain_text("Religion, after the cue")
    with page.expect_download() as started:
        page.locator("#recovery-summary button").click()
    rows = pandas.read_csv(started.value.path())
    assert (len(rows), set(rows.chance)) == (3 * 2 * 2 * llama.info.layers, {0.5, 0.2})
    press(page, "Map the attention")
    expect(page.locator("#attention .hm")).to_have_count(6)

    press(page, "Use it alone")
    expect(page.locator("#header .active dd")).to_have_text("MQAR adapter")
    press(page, "See it on Explore")
    press(page, "Generate")
    expect(page.locator("#generations")).to_contain_text("After: MQAR adapter")
    expect(page.locator("#cost")).to_contain_text("perplexity")
    expected = fairlens.generate(llama, prompts, edit=fairlens.MqarAdapter.load(path))[0]
    shown = page.locator("#generations .continuation").nth(1).text_content()
    assert letters(shown) == letters(expected.after) != letters(expected.before)
    press(page, "Reset")
    expect(page.locator("#header dd").last).to_have_text("none")
