attention_cpu: attention.cpp
	$(CXX) -O3 -o $@ $<

attention_gpu: attention.cpp
	nvcc -O3 -x cu -arch=sm_$(ARCH) -o $@ $<
