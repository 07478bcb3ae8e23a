"""Lark message bodies of every type, each with the text and the file names that a bot is given."""

import json


def text(words):
    return {"tag": "text", "text": words}


def plain(words):
    return {"tag": "plain_text", "content": words}


def attached(name, **more):
    return {"file_key": f"file_{name}", "file_name": name, "is_folder": False} | more


IMAGE = {"tag": "img", "image_key": "img_1"}
WORDS = [[text("fill it in")]]
CARD = {
    "schema": "2.0",
    "config": {"summary": {"content": "shown in the chat list only"}},
    "header": {"title": plain("Disk full"), "subtitle": plain("db-3"), "template": "red"},
    "body": {
        "elements": [
            {
                "tag": "markdown",
                "content": "<at id=ou_theirs mention_key=@_user_1>Ada</at> `@_user_1`",
            },
            {
                "tag": "column_set",
                "columns": [{"tag": "column", "elements": [{"tag": "div", "text": plain("97%")}]}],
            },
            {
                "tag": "table",
                "columns": [{"name": "b", "display_name": "Mount"}, {"name": "a"}],
                "rows": [{"a": 0, "b": "/var"}, {"a": [{"text": "late", "color": "red"}]}],
            },
            {"tag": "checker", "checked": True, "text": plain("paged")},
            {"tag": "person_list", "persons": [{"id": "ou_kim"}]},
            {"tag": "img", "img_key": "img_2", "alt": plain("a graph")},
            {"tag": "chart", "chart_spec": {}},
            {"tag": "novel"},
            {
                "tag": "button",
                "text": plain("Runbook"),
                "value": {"token": "for the callback only"},
                "behaviors": [{"type": "open_url", "default_url": "https://a.example"}],
            },
        ]
    },
}
CARD_TEXT = (
    "Disk full\ndb-3\n@ou_ada `@_user_1`\n97%\nMount | a\n/var | 0\na: late\n[x] paged\n@ou_kim\n"
    "a graph\n[unreadable: image]\n[unreadable: chart]\n[unreadable: novel]\n"
    "[Runbook](https://a.example)"
)
TRANSLATED_CARD = {
    "i18n_header": {"zh_cn": {"title": plain("警报")}, "en_us": {"title": plain("Alert")}},
    "elements": [
        {"tag": "div", "fields": [{"text": {"tag": "lark_md", "i18n": {"en_us": "**Owner**"}}}]},
        {"tag": "hr"},
        {
            "tag": "action",
            "actions": [{"tag": "select_static", "options": [{"text": plain("Mute")}]}],
        },
    ],
}
OUTLINE = {
    "title": "Deploy",
    "elements": [
        [{"tag": "at", "user_id": "@_user_1"}, text(" look"), IMAGE],
        [{"tag": "button", "text": "Yes"}, {"tag": "overflow", "options": ["No", "Later"]}],
        [{"tag": "note", "elements": [text("by CI")]}],
    ],
}
MARKDOWN = '<at user_id="ou_kim">Kim</at>\n| a |\n```\n<at user_id="ou_x"></at>\n```'

BODIES = {
    "file with text": (
        "post",
        {"content": WORDS, "files": [attached("a.xlsx")]},
        "fill it in",
        ["a.xlsx"],
    ),
    "files alone": (
        "post",
        {"title": "", "content": [[]], "files": [attached("a"), attached("b")]},
        "",
        ["a", "b"],
    ),
    "files before the locale": (
        "post",
        {"files": [attached("a")], "zh_cn": {"content": WORDS}},
        "fill it in",
        ["a"],
    ),
    "files inside the locale": (
        "post",
        {"zh_cn": {"content": WORDS, "files": [attached("a")]}},
        "fill it in",
        ["a"],
    ),
    "a file given twice": (
        "post",
        {"content": [[{"tag": "file"} | attached("a")]], "files": [attached("a")]},
        "",
        ["a"],
    ),
    "attachments that cannot be served": (
        "post",
        {"content": WORDS, "files": [attached("src", is_folder=True), {"file_name": "x"}]},
        "fill it in\n[unreadable: folder] src\n[unreadable: file]",
        [],
    ),
    "broken nodes": (
        "post",
        {"content": [[text("a"), {"tag": "img"}, 7, text("b"), {"tag": "novel", "text": "c"}]]},
        "a\n[unreadable: img]\n[unreadable: part]\nbc",
        [],
    ),
    "voice in rich text": (
        "post",
        {"content": [[{"tag": "audio", "file_key": "k"}]]},
        "[audio]",
        ["audio"],
    ),
    "markdown": (
        "post",
        {"content": [[text("a")], [IMAGE]], "content_v2": [[{"tag": "md", "text": MARKDOWN}]]},
        '@ou_kim\n| a |\n```\n<at user_id="ou_x"></at>\n```',
        ["image"],
    ),
    "card 2.0": ("interactive", CARD, CARD_TEXT, []),
    "card 1.0": ("interactive", TRANSLATED_CARD, "Alert\n**Owner**\n---\nMute", []),
    "card beside its outline": (
        "interactive",
        OUTLINE | {"user_dsl": json.dumps(CARD)},
        CARD_TEXT,
        [],
    ),
    "card outline": (
        "interactive",
        OUTLINE,
        "Deploy\n@ou_ada look\n[unreadable: image]\nYes\nNo\nLater\nby CI",
        [],
    ),
    "card withheld": (
        "interactive",
        {"title": "Alert", "elements": [[text("请升级至最新版本客户端")]]},
        "Alert\n[unreadable: card]",
        [],
    ),
    "card template": ("interactive", {"type": "template", "data": {}}, "[unreadable: card]", []),
    "voice": ("audio", {"file_key": "k", "speech_to_text": "call me"}, "call me", ["audio"]),
    "video": ("video", {"file_key": "k", "file_name": "a.mp4"}, "", ["a.mp4"]),
    "folder": ("folder", attached("src"), "[unreadable: folder] src", []),
    "sticker": ("sticker", {"file_key": "k"}, "[unreadable: sticker]", []),
    "location": (
        "location",
        {"name": "Pier 3", "longitude": "4.9", "latitude": "52.4"},
        "[location]\nname: Pier 3\nlatitude: 52.4\nlongitude: 4.9",
        [],
    ),
    "contact": ("share_user", {"user_id": "ou_kim"}, "[shared contact]\nuser_id: ou_kim", []),
    "event": (
        "calendar",
        {"summary": "Retro", "start_time": "1800000000000", "end_time": "0"},
        "[event]\nsummary: Retro\nstart_time: 2027-01-15 08:00 UTC",
        [],
    ),
    "task": (
        "todo",
        {"summary": {"title": "", "content": WORDS}},
        "[task]\nsummary: fill it in",
        [],
    ),
    "poll": (
        "vote",
        {"topic": "Lunch", "options": ["a", "b"]},
        "[poll]\ntopic: Lunch\noptions: a; b",
        [],
    ),
}
