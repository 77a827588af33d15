"""What a listing puts before each line: `cat -n`, `grep -n`, a diff, a log, or an agent's tool for reading files.

Each regex also reads the text as a JSON string holds it.
"""

LINE_BREAK = r"(?:\r?\n|(?:\\{1,8}r)?\\{1,8}n)"
_BARS = r"\xe2\x86\x92|\xe2\x94\x82|\\{1,8}u(?:2192|2502)"  # an arrow and a box's side
# A line's number, with its file's name if any. It can't be taken for a line's own base64.
LINE_LABEL = rf"[ \t]{{0,12}}(?:[\w./-]{{1,120}}[:-]|L)?\d{{1,7}}(?:[:-]| {{0,4}}(?:\||{_BARS}))"

# More loosely, one word and then marks. These are classes, so that they also read backwards and compile quickly.
WORD = r"[^\s\"\\]"
MARK = r"[-+>#|:/*0-9Z\xe2\x86\x92\x94\x82]"
FILLER = rf"[ \t\\tu{MARK[1:-1].replace('-+', '+', 1)}-]"
PREFIX = rf"[ \t]{{0,16}}(?:{WORD}{{0,120}}{MARK})?{FILLER}{{0,80}}?"
