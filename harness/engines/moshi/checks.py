"""moshi's check."""

from ...checks import Engine, seams_of

ENGINE = Engine(checks=(seams_of("moshi", "mimi", "engines.moshi.seams:seams"),))
