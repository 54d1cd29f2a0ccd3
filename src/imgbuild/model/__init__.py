"""The types that the other folders share. docs/architecture.md has a glossary."""

from imgbuild.model.cell import *
from imgbuild.model.indexes import *
from imgbuild.model.measured import *
from imgbuild.model.platform import *
from imgbuild.model.records import *
from imgbuild.model.requirements import *
from imgbuild.model.results import *
