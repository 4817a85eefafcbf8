"""Names for what is in a picture, found by comparing its embedding with theirs.

SigLIP's text encoder embeds each name once, when a bank is made. Captioning needs only the bank.
"""
