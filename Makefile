PYTHON ?= python3

.PHONY: demo test lint docs bench

demo: .venv-demo/ready
	.venv-demo/bin/python examples/digits.py

test: .venv-test/ready
	.venv-test/bin/python -m pytest -n 2 $(ARGS)

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy

docs: .venv-test/ready
	.venv-test/bin/sphinx-build -W docs build/docs

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

.venv-demo/ready: examples/requirements.txt
.venv-test/ready: examples/requirements.txt tests/requirements.txt
.venv-bench/ready: examples/requirements.txt benchmarks/requirements.txt

.venv-demo/ready .venv-test/ready .venv-bench/ready: setup.cfg
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet $(addprefix -r ,$(filter %.txt,$^)) \
		-e '.$(if $(findstring demo,$@),,[all])'
	$(if $(findstring demo,$@),,$(@D)/bin/python -m pip install --quiet --no-deps --upgrade \
		--target $(@D)/vision/site-packages torchvision==0.28.0)
	touch $@
