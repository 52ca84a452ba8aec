"""Follows the README and each guide as a reader would."""

import ast
import re
import shutil

import pytest
import vision
from guides import GUIDES, blocks, follow
from jobs import ROOT

CHINESE = [ROOT / "README.zh-CN.md", *GUIDES.glob("*.zh-CN.md")]
OF_SUITES = [GUIDES / name for name in ("suite.md", "text.md", "chat.md", "pages.md")]
ENGLISH = sorted(set(GUIDES.glob("*.md")) - {*CHINESE, *OF_SUITES})


@pytest.mark.slow
def test_readme():
    follow([blocks(ROOT / "README.md")[0], ("sh", "python iris.py"), ("text", "[0 0 0]")])


@pytest.mark.slow
@pytest.mark.parametrize("page", ENGLISH, ids=lambda page: page.stem)
def test_guide(page):
    follow(blocks(page))


def test_the_guide_to_a_vision_suite():
    vision.skip_if_absent()
    shutil.copytree(vision.checkout("paddleclas"), "PaddleClas", symlinks=True)
    follow(blocks(GUIDES / "suite.md"))


def test_the_guide_to_a_text_model():
    pytest.importorskip("paddlenlp")
    follow(blocks(GUIDES / "text.md"))


def test_the_guide_to_a_chat_with_paddleformers():
    pytest.importorskip("paddleformers")
    follow(blocks(GUIDES / "chat.md"))


@pytest.mark.parametrize("page", CHINESE, ids=lambda page: page.stem)
def test_a_chinese_page_has_the_code_of_the_english_one(page):
    def without_comments(page):
        return [
            ast.dump(ast.parse(code)) if language == "python" else re.sub(r" +# .*", "", code)
            for language, code in blocks(page)
        ]

    english = page.with_name(page.name.replace(".zh-CN", ""))
    assert without_comments(page) == without_comments(english)
