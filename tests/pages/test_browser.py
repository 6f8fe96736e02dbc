"""Each person's tasks. They are collected here so that one browser and one API serve them all."""

from tests.pages.admin import *  # noqa: F403
from tests.pages.classifiers import *  # noqa: F403
from tests.pages.customer import *  # noqa: F403
from tests.pages.newcomer import *  # noqa: F403
from tests.pages.trainer import *  # noqa: F403
