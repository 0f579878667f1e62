GRAPHOPT_URL ?= http://127.0.0.1:8000

all: $(patsubst models/%,build/%,$(wildcard models/*.tflite))

build/%.tflite: models/%.tflite
	graphopt optimize $< -o $@ --server $(GRAPHOPT_URL) --require verified --report build/$*.md
