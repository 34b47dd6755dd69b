# The API reference names all that the package offers.
# SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception

import re

import fuser
from support import ROOT


def test_every_public_name_is_listed():
    text = (ROOT / "docs" / "api.md").read_text()
    members = [name for name in dir(fuser.FusionDefinition) if name[0] != "_"]
    assert not {*fuser.__all__, *members} - set(re.findall(r"`(\w+)", text))
