.DEFAULT_GOAL := build
.NOTPARALLEL:
.PHONY: build images demo demo-down test test-full test-up test-on-cluster test-down test-arm64 bench fuzz lint crds demo-images

build:
	scripts/setup.sh build
	scripts/build.sh

images: setup-images build
	images/build.sh weir weir-server

demo: demo-images
	tests/cluster/cluster.sh demo up
	tests/cluster/cluster.sh demo install
	scripts/demo.sh demo

demo-down:
	tests/cluster/cluster.sh demo down

test:
	scripts/test.sh fast

test-full:
	scripts/test.sh full

test-up:
	scripts/test.sh up

test-on-cluster:
	scripts/test.sh on-cluster $(ONLY)

test-down:
	tests/cluster/cluster.sh test down

test-arm64: setup-arm64 setup-demo build
	tests/model/make.sh
	tests/arm64/run.sh

bench: setup-bench demo-images
	images/build.sh weir-next
	scripts/bench.sh "$(TRACES)" $(ONLY)

fuzz: setup-build
	scripts/fuzz.sh 600 $(ONLY)

lint: setup-test build
	scripts/lint.sh

crds: setup-demo build
	target/release/weir-crdgen
	scripts/manifest.sh >deploy/weir.yaml

demo-images: setup-demo images
	tests/model/make.sh
	images/build.sh weir-testkit

setup-%:
	scripts/setup.sh $*
