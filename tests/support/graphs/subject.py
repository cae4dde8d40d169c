"""planish in a process of its own, so that a crash or a hang is a finding like any other."""

import multiprocessing
import os
import tempfile

import planish


def serve(connection, device, options):
    while request := connection.recv():
        model, runs, environment = request
        os.environ.update(environment)
        with tempfile.NamedTemporaryFile(suffix=".onnx", buffering=0) as file:
            file.write(model)
            try:
                program = planish.compile(file.name, device, cache=False, **options)
                connection.send([program.run(feeds) for feeds in runs])
            except planish.Error as error:
                connection.send(f"refused: {error}")


class Subject:
    def __init__(self, device, patience=120, **options):
        self.device, self.options, self.patience, self.process = device, options, patience, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process:
            self.process.kill()
            self.process.join()
        self.process = None

    def run(self, case, environment):
        """The outputs of each run, or what went wrong as text."""
        if not self.process:
            context = multiprocessing.get_context("spawn")
            self.connection, theirs = context.Pipe()
            self.process = context.Process(
                target=serve, args=(theirs, self.device, self.options), daemon=True
            )
            self.process.start()
            theirs.close()
        self.connection.send((case.model().SerializeToString(), case.runs, environment))
        try:
            if self.connection.poll(self.patience):
                return self.connection.recv()
            problem = f"hung: for {self.patience} s"
        except (EOFError, ConnectionError):
            self.process.join()
            problem = f"crashed: with status {self.process.exitcode}"
        self.__exit__()
        return problem
