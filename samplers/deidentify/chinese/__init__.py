"""Detection of Chinese addresses, identity numbers, chat ids and names.

Start with `find_chinese`. `names` finds candidate names from the lists in `characters`, and `evidence` scores those
that no label announces.
"""

import re
from collections.abc import Iterator

from samplers.deidentify.chinese.names import find_names
from samplers.deidentify.spans import EntitySpan, coverage, matches
from samplers.deidentify.words import HAN

_COUNT = "[0-9A-Za-z一二三四五六七八九十百零东西南北甲乙丙-]{1,8}"
_PLACE = (
    "路|街|大道|巷|弄|胡同|小区|小區|花园|花園|家园|大厦|大廈|公寓|广场|廣場|新村|村|苑|社区|园区"
    "|宿舍|校区|大学|学院|中心|新城|酒店|[里湾府庭城园居寓庄屯坊]"
)
_DOOR = rf" ?{_COUNT} ?(?:号楼|号院|号房|号别墅|单元|單元|[号號栋棟幢座室楼樓层層组队期区段弄巷户房排]|门(?=\d))"
_NUMBERS = r" ?[A-Za-z]?\d{1,4}(?:-\d{1,4}){1,2}|[A-Za-z]?\d{3,4}(?![\d元块年])"
# From its first numbered part, an address runs both ways to the nearest word that cannot be in one.
_ANCHOR = re.compile(
    rf"(?:{_PLACE}){HAN}{{0,4}}?(?:{_DOOR}|{_NUMBERS})|{_COUNT}(?:号楼|[栋棟幢座])(?:{_DOOR}|{_NUMBERS})"
)
_REGION = re.compile(rf"{HAN}{{2}}[省市县縣区區] ?{HAN}{{1,8}}[区區县縣镇鎮乡鄉] ?{HAN}{{1,12}}(?:{_PLACE}|街道|镇)")
_FILLER = f"(?:(?![的了是我你请电手收联麻谢就吗这那改到寄给放]){HAN})"
_REST = re.compile(
    rf"(?:{_FILLER}{{0,8}}?(?:{_DOOR}|{_PLACE}|\d{{2,4}}米)|之{_COUNT}|(?: ?[A-Za-z#]?|-)\d{{1,4}}(?![\d元块点个件]))"
    "{0,12}"
)
_BEFORE_ADDRESS = re.compile(
    r".*(?:地址|住址|位置|[寄送发改换搬填写][到至往成为去]|住在?|[是在到从往为給给的了去寄送把说]|(?<!解)放|[^\w ]"
    r"|\d{5}|我家"
    r"|家里|公司|[坐落位]于|[起终]点|[看查]一?下|[那这]个"
    "|[^省市区县镇路街道村] )",
    re.DOTALL,
)
# One character such as 里 or 城 marks an address only where a region or a building comes with it.
_CONFIRMS_ADDRESS = re.compile("[省市区區县镇路街巷弄村苑厦廈寓栋棟幢室座]|大道|单元|号楼|胡同|花园|宿舍|广场")

_CHAT_APP = re.compile(
    r"微信|威信|[vV薇微][信xX❤]|加我|加[他她]?[vV微]|(?<![A-Za-z])(?:wx|wechat|weixin|v|line ?id)(?![a-z\d])",
    re.IGNORECASE,
)
_CHAT_ID = re.compile(r"(?<![A-Za-z0-9_@./-])(?i:vx|wx)?(?P<value>[A-Za-z][A-Za-z0-9_-]{4,27})(?![A-Za-z0-9_@-]|\.\w)")
_QQ = re.compile(r"(?<![A-Za-z@])qq(?!\.)|q号|扣扣|企鹅", re.IGNORECASE)
_WXID = re.compile(r"wxid_[A-Za-z0-9_-]{4,30}")
_MENTION = re.compile(rf"@(?P<value>{HAN}[\w-]{{1,15}})(?=[\s:,@]|$)")
_OLD_RESIDENT_ID = re.compile(r"(?<!\d)(?<![单号])[1-8]\d{5}[3-9]\d(?:0[1-9]|1[0-2])[0-3]\d{4}(?!\d)")
_PASSPORT = re.compile(r"(?<![A-Za-z0-9])(?:[EGCHK]\d{8}|[ECP][A-Z]\d{7})(?!\d)")
_QQ_NUMBER = re.compile(r"(?<![\dA-Za-z])\d{5,11}(?![\d@元块])")
_NUMBER_AFTER_APP = re.compile(r"(?i:微信|vx|wx|qq)[号是:\s]{0,3}(?P<value>\d{5,12})(?![\d@元块])")
_ORDER_LABEL = re.compile(r"(?:[单编]号|订单|型号)\W?$")
_NEARBY = 24


def find_chat_ids(text: str, question: str) -> Iterator[EntitySpan]:
    """Yield the tokens that look like an id and have the name of a chat app nearby, on either side."""
    yield from matches(_WXID, text, "USERNAME")
    for app, id_pattern in ((_CHAT_APP, _CHAT_ID), (_QQ, _QQ_NUMBER)):
        is_answer = len(text) < 40 and app.search(question)
        if not is_answer and not app.search(text):
            continue
        for found in matches(id_pattern, text, "USERNAME"):
            value = text[found.start : found.end]
            before = text[max(0, found.start - _NEARBY) : found.start]
            after = text[found.end : found.end + _NEARBY // 2]
            is_word = value.isalpha() and (text.isascii() or not app.search(before[-8:]) or app.fullmatch(value))
            is_near = is_answer or app.search(f"{before} {after}")
            if is_near and not is_word and not _ORDER_LABEL.search(before):
                yield found
    yield from matches(_NUMBER_AFTER_APP, text, "USERNAME")


def find_chinese(text: str, question: str) -> Iterator[EntitySpan]:
    addresses = list(_addresses(text))
    yield from addresses
    yield from matches(_OLD_RESIDENT_ID, text, "ID")
    yield from matches(_MENTION, text, "USERNAME")
    if re.search("护照|護照|通行证|证件", text + question):
        yield from matches(_PASSPORT, text, "ID")
    covered = coverage(addresses, len(text))
    yield from (found for found in find_names(text, question) if not covered[found.start])


def _addresses(text: str) -> Iterator[EntitySpan]:
    for pattern in (_ANCHOR, _REGION):
        end = 0
        while match := pattern.search(text, end):
            window = max(end, match.start() - 40)
            before = _BEFORE_ADDRESS.match(text, window, match.start())
            start = before.end() if before else window
            rest = _REST.match(text, match.end())
            end = rest.end() if rest else match.end()
            if end - start > 4 and _CONFIRMS_ADDRESS.search(text, start, end):
                yield EntitySpan(start, end, "ADDRESS")
