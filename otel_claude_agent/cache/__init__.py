"""The prompt cache: a model of it, and the judge that says why a call missed it.

The model: `prompt` is a request as the cache sees it, `rules` holds the documented figures, and `simulator`
plays prompts through them. `sizes` gives blocks their tokens, `calibration` fits the simulator to the
counters, and `conversations` finds the call that another continues.

Where the text is: `describer` turns a request into fingerprints, with `reading`, `changes` and `encoding`.

Where calls meet: `judge` gives the verdict from fingerprints and counters, with `api_account`, `findings` and
`counters`. `assessor` prices a call and has it judged.
"""
