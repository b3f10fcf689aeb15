// A process that emulates a GPU. Its heap is the device memory, which the address sanitizer
// watches. A request is an opcode, an address, a size and any bytes; a reply ends in a word.
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum Opcode : uint64_t { ALLOCATE, FREE, WRITE, READ, LOAD, FIND, RUN };

int main() {
    struct { Opcode opcode; void* address; uint64_t size, length; } request;
    while (fread(&request, sizeof request, 1, stdin)) {
        char* bytes = (char*)calloc(request.length + 1, 1);
        if (fread(bytes, 1, request.length, stdin) != request.length) return 1;
        void* reply = nullptr;
        switch (request.opcode) {
        case ALLOCATE:  // full of junk, which reads as a large float, int or pointer
            if (!posix_memalign(&reply, 256, request.size)) memset(reply, 0x7B, request.size);
            break;
        case FREE: free(request.address); break;
        case WRITE: memcpy(request.address, bytes, request.length); break;
        case READ: fwrite(request.address, 1, request.size, stdout); break;
        case LOAD: reply = dlopen(bytes, RTLD_NOW); break;
        case FIND: reply = dlsym(request.address, bytes); break;
        case RUN: reply = ((void* (*)(char*))request.address)(request.length ? bytes : nullptr);
        }
        free(bytes);
        fwrite(&reply, sizeof reply, 1, stdout);
        fflush(stdout);
    }
}
