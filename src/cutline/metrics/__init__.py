"""Scores that equal the COCO toolkit's.

A metric is a row of statistics for each image, and a function of the rows' sum. So the corpus,
each image and every bootstrap sample are scored from statistics that are computed once.
"""

# The metrics' keys in results, and how people write them.
LABELS = {
    "bleu1": "BLEU-1",
    "bleu2": "BLEU-2",
    "bleu3": "BLEU-3",
    "bleu4": "BLEU-4",
    "meteor": "METEOR",
    "rouge_l": "ROUGE-L",
    "cider": "CIDEr-D",
    "spice": "SPICE",
    "siglip2": "SigLIP2Score",
    "invented": "Invented %",
}
