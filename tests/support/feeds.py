"""A small catalogue, as its publisher's feed has it."""


def feed(checked_on=None, input_per_1m=0.123):
    model = {
        "id": "gpt-4.1",
        "match": {"equals": "gpt-4.1"},
        "prices": {"input_mtok": input_per_1m},
        "price_comments": checked_on and f"Checked on {checked_on}.",
    }
    return [{"id": "openai", "name": "OpenAI", "api_pattern": "openai", "models": [model]}]
