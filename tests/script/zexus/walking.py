"""The rules for names and blocks as a plain tree-walker, to check the compiler against.

It knows only what `generating` writes. A block saves all state on entry and puts it back.
"""

import copy
import operator

from ringfence.script.zexus import syntax as s
from ringfence.script.zexus.lexer import tokenize
from ringfence.script.zexus.parser import parse

OPERATORS = {"+": operator.add, "-": operator.sub, "<": operator.lt, ">": operator.gt}


class Failed(Exception):
    pass


class Returned(Exception):
    pass


class Broke(Exception):
    pass


def show(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {show(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(show, value))}]" if isinstance(value, list) else str(value)


class Walker:
    def __init__(self):
        self.output = ""
        self.everything = []  # each scope's variables, and each list and map

    def run(self, source):
        self.returning(parse(tokenize(source)), self.scope(None))

    def new(self, container):
        self.everything.append(container)
        return container

    def scope(self, parent, inherit=None):
        return self.new({}), parent, inherit

    def holder(self, name, scope):
        while scope is not None:
            variables, scope, inherit = scope
            if name in variables:
                return variables
            if inherit is not None and name not in inherit:
                break
        return None

    def body(self, body, scope):
        value = None
        for node in body:
            value = self.walk(node, scope)
        return value

    def returning(self, body, scope):
        try:
            return self.body(body, scope)
        except Returned as returned:
            return returned.args[0]

    def walk(self, node, scope):
        def walk(child):
            return self.walk(child, scope)

        match node:
            case s.Literal():
                return node.value
            case s.Name(name="len"):
                return len
            case s.Name(name="print"):
                return self.print
            case s.Name():
                if (variables := self.holder(node.name, scope)) is None:
                    raise Failed
                return variables[node.name][0]
            case s.ListOf():
                return self.new([walk(item) for item in node.items])
            case s.MapOf():
                return self.new({walk(node.items[0]): walk(node.items[1])})
            case s.Binary(operator="&&"):
                return walk(node.left) and walk(node.right)
            case s.Binary(operator="||"):
                return walk(node.left) or walk(node.right)
            case s.Binary():
                return OPERATORS[node.operator](walk(node.left), walk(node.right))
            case s.Index():
                return walk(node.left)[walk(node.key)]
            case s.Call():
                return walk(node.left)(*map(walk, node.arguments))
            case s.MethodCall():
                return walk(node.left).append(walk(node.arguments[0]))
            case s.Let():
                scope[0][node.name] = walk(node.value), node.constant
            case s.Assign():
                return self.assign(node, scope)
            case s.Function():
                return lambda *args: self.call(node, scope, args)
            case s.If():
                (branch,) = node.branches
                return self.body(branch.body if walk(branch.test) else node.otherwise, scope)
            case s.For():
                try:
                    for item in walk(node.items):
                        scope[0][node.names[0]] = item, False
                        self.body(node.body, scope)
                except Broke:
                    pass
            case s.Try():
                try:
                    self.body(node.body, scope)
                except Failed:
                    self.body(node.handler, self.scope(scope))
                finally:
                    self.body(node.cleanup or [], scope)
            case s.Block():
                return self.block(node, scope)
            case s.Throw():
                raise Failed
            case s.Return():
                raise Returned(walk(node.value))
            case s.Break():
                raise Broke
            case _:
                raise NotImplementedError(node)
        return None

    def print(self, *values):
        self.output += " ".join(map(show, values)) + "\n"

    def assign(self, node, scope):
        target = node.target
        if isinstance(target, s.Index):
            container, key = self.walk(target.left, scope), self.walk(target.key, scope)
            old = container[key] if node.operator else None
        else:
            old = self.walk(target, scope) if node.operator else None
        value = self.walk(node.value, scope)
        value = old + value if node.operator else value
        if isinstance(target, s.Index):
            container[key] = value
            return value
        variables = self.holder(target.name, scope) or scope[0]
        if variables.get(target.name, (None, False))[1]:
            raise Failed
        variables[target.name] = value, False
        return value

    def call(self, node, outer, args):
        scope = self.scope(outer)
        scope[0].update(
            (name, (arg, False)) for name, arg in zip(node.parameters, args, strict=False)
        )
        return self.returning(node.body, scope)

    def block(self, node, scope):
        inherit = node.options and self.walk(node.options, scope)["inherit"]
        saved = [(container, copy.copy(container)) for container in self.everything]
        try:
            return self.returning(node.body, self.scope(scope, inherit))
        finally:
            del self.everything[len(saved) :]
            for container, contents in saved:
                container.clear()
                (container.update if isinstance(container, dict) else container.extend)(contents)
