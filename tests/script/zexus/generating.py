"""Random Zexus programs over a few names, so that scopes, aliases and blocks collide often."""

NUMBERS, LISTS, FUNCTIONS = ("a", "b", "c"), ("xs", "ys"), ("f", "g")
PRELUDE = """
let a = 1; let b = 2; let xs = [3]; let ys = xs; let m = {k: [4]}
action g(a) { b += 1; ys.push(a); b }
let f = (function() { let c = 0; (n) => { c += 1; xs[0] = c } })()
"""
STATE = "[a, b, xs, ys, m]"


class Programs:
    """`f` may call `g`, and `g` nothing, so that every program ends."""

    def __init__(self, random):
        self.random = random
        self.pick = random.choice

    def number(self, depth, calls):
        if depth <= 0:
            return self.pick([*NUMBERS, *NUMBERS, "1", "0", "xs[0]", "len(ys)", "m.k[0]"])

        def sub():
            return self.number(depth - 1, calls)

        return self.pick(
            [
                sub,
                lambda: f"({sub()} {self.pick('+-')} {sub()})",
                lambda: (
                    f"({sub()} < {sub()} {self.pick(['&&', '||'])} {sub()} ? {sub()} : {sub()})"
                ),
                lambda: f"({self.pick(NUMBERS)} {self.pick(['=', '+='])} {sub()})",
                lambda: f"{self.pick(calls)}({sub()})" if calls else sub(),
                lambda: f"(() => {{ {self.body(depth - 1, calls)}; {sub()} }})()",
                lambda: f"({self.block(depth - 1, calls, sub())})",
            ]
        )()

    def block(self, depth, calls, last=""):
        inherited = [
            name for name in (*NUMBERS, *LISTS, *FUNCTIONS, "m") if self.random.random() < 0.8
        ]
        options = self.pick(["", "", f"(inherit = {inherited})"])
        return f"sandbox{options} {{ {self.body(depth, calls)}; {last} }}"

    def body(self, depth, calls=FUNCTIONS, in_loop=False):
        count = self.random.randint(1, 3)
        return "; ".join(self.statement(depth, calls, in_loop) for _ in range(count))

    def statement(self, depth, calls, in_loop):
        name, items = self.pick(NUMBERS), self.pick(LISTS)
        jump = self.pick(["throw 1", "return 6", "break" if in_loop else ""])

        def number():
            return self.number(min(depth, self.pick([0, 1, 2])), calls)

        def body(loop=in_loop):
            return self.body(depth - 1, calls, loop)

        simple = [
            lambda: f"{self.pick(['let ', 'let ', '', '', '', 'const '])}{name} = {number()}",
            lambda: f"{name} += {number()}",
            lambda: f"print({number()}, {items})",
            lambda: f"{items}.push({number()})",
            lambda: f"{items}[0] += {number()}",
            lambda: f"{self.pick(['let ', ''])}{items} = {self.pick(['[5]', 'm.k', *LISTS])}",
            lambda: f"m.{self.pick('kj')} = {items}",
            lambda: f"if {number()} > 2 {{ {jump} }}",
        ]
        nested = [
            lambda: f"if {number()} {{ {body()} }} else {{ {body()} }}",
            lambda: f"for {name} in [0, 1] {{ {body(True)} }}",
            lambda: f"try {{ {body()} }} catch {{ {body()} }}",
            lambda: f"try {{ {body()} }} catch {{ }} finally {{ print({number()}) }}",
            lambda: f"action g({name}) {{ {self.body(depth - 1, ())}; 1 }}",
            lambda: f"action f({name}) {{ {self.body(depth - 1, ('g',))}; 2 }}",
            lambda: self.block(depth - 1, calls),
        ]
        return self.pick(simple + nested * (depth > 0))()
