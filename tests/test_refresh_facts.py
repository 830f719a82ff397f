"""How the catalogues' entries become rows of the table of facts. All entries are made up."""

from scripts.refresh_facts import Entry, efforts_in, model_rows


def test_a_provider_has_a_row_only_where_it_differs():
    listed = [
        Entry("openrouter", "glm-9", 900, 10, "text", "low"),
        Entry("openrouter", "glm-9:free", 90, 10, "text", "low"),
        Entry("openrouter", "glm-9:batch", 900, 10, "text", "low"),
        Entry("zai", "glm-9", 900, 50, "text", "low"),
        Entry("groq", "glm-9", 900, 900, "text"),
        Entry("openrouter", "auto", 2000, 10, "image"),
    ]
    assert model_rows(listed, []) == [
        ("auto", "openrouter", 2000, "", "image", ""),
        ("glm-9", "*", 900, "", "text", "low"),
        ("glm-9", "zai", 900, 50, "text", "low"),
        ("glm-9:free", "openrouter", 90, "", "text", "low"),
    ]


def test_the_other_catalogues_raise_thrifty_limits_and_add_only_new_models():
    listed = [Entry("openai", "gpt-9", 272, 10, "image", is_price_tier=True)]
    others = [Entry("openai", key, 1000, 20) for key in ("gpt-9", "gpt-9-2030-01-01", "gpt-9-tts", "gpt-8")]
    assert model_rows(listed, others) == [("gpt-8", "*", 1000, 20, "", ""), ("gpt-9", "*", 1000, 20, "image", "")]


def test_a_closed_model_has_its_vendors_window_though_only_a_router_still_lists_it():
    rows = model_rows([Entry("openrouter", "claude-8", 1000, 10)], [Entry("anthropic", "claude-8", 200, 20)])
    assert rows == [("claude-8", "*", 200, 20, "", ""), ("claude-8", "openrouter", 1000, 20, "", "")]


def test_another_hosts_entry_counts_only_for_a_model_that_no_provider_lists():
    listed = [Entry("groq", "llama-9", 100), Entry("*", "llama-9", 900), Entry("*", "muse-9", 500)]
    assert model_rows(listed, []) == [("llama-9", "*", 100, "", "", ""), ("muse-9", "*", 500, "", "", "")]


def test_an_old_entry_does_not_hide_the_newest_model_of_its_name():
    rows = model_rows([Entry("mistral", "mistral-small-latest", 900)], [Entry("azure", "mistral-small", 32)])
    assert [row[0] for row in rows] == ["mistral-small-latest"]


def test_efforts_are_the_levels_that_are_sent_as_themselves():
    levels = {"off": None, "minimal": "low", "medium": None, "high": "HIGH", "max": "max"}
    assert efforts_in({"reasoning": True, "thinkingLevelMap": levels}, "google") == "low,high,max"
    assert efforts_in({"reasoning": True, "thinkingLevelMap": {"max": "max"}}, "azure") is None
