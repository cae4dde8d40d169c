// RUN: planish-opt %s number-faults | FileCheck %s
!t = !graph.tensor<[s0] int32>

// CHECK: graph.map div %{{[0-9]+}}, %{{[0-9]+}} :
// CHECK-NEXT: graph.map div {{.*}} {fault = 0
// CHECK-NEXT: graph.gather {{.*}} {fault = 1
%x = graph.input 0 : !t
%two = graph.splat(2) : !t
%safe = graph.map div %x, %two : (!t, !t) -> !t
%risky = graph.map div %safe, %x : (!t, !t) -> !t
%y = graph.gather %x, %risky <[0]> axes [0] : (!t, !t) -> !t
graph.output 0, %y : !t
