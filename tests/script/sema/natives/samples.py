"""Every native, and arguments of every type to throw at it."""

from ringfence.script.runtime.native import Native
from ringfence.script.sema import core, llm, natives

# Sources of values. None of them names a real program, host or file.
VALUES = (
    *("nil", "#t", "0", "1", "2", "-1", "9223372036854775807", "-9223372036854775808"),
    *("0.5", "-0.0", "1e300", "math/nan", "math/infinity", '""', '"a"', '"é%Y\\0~a$1/."', '"12"'),
    *("'s", ":user", ":openai", "#\\a", "'()", "'(1 2)", '\'((:a 1) ("b" 2.5))', "[1 [2]]"),
    *("(cdr (range 40))", "{}", '{:a {:b 1} "c" 2 :api-key "k"}', "(hashmap/new 1.5 car)"),
    *("#u8()", "#u8(1 2 3 4 5 6 7 255)", "list", "(fn (x) x)", "(fn (a b) b)", "(delay 1)"),
    *('(message :user "m")', '(prompt (user "m"))', "(conversation/new)"),
    *('(deftool t "" {:a 1} list)', "(defagent g {:tools [1]})"),
)


def registry():
    """Each function's name, and its declaration."""
    found = {name: package.find(name) for package in (natives, llm) for name in package.names()}
    return {name: each for name, each in (found | core.library).items() if type(each) is Native}


def counts(native):
    """The numbers of arguments that `native` takes, up to a few."""
    function = native.function
    most = function.__code__.co_argcount - 1
    least = most - len(function.__defaults__ or ())
    return range(least, most + (4 if function.__code__.co_flags & 4 else 1))
