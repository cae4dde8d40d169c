/* Stands for another version of protobuf: a function of the same name, which planish must not reach. */
#include <stdlib.h>

void parseFromString(void) __asm__(
    "_ZN6google8protobuf11MessageLite15ParseFromStringERKNSt7__cxx1112basic_stringIcSt11char_"
    "traitsIcESaIcEEE");
void parseFromString(void) { abort(); }
