<!DOCTYPE node PUBLIC "-//freedesktop//DTD D-BUS Object Introspection 1.0//EN"
  "https://www.freedesktop.org/standards/dbus/1.0/introspect.dtd">
<!--
  What a flowd serves under the name org.flowd.Task1.JOB-INDEX; flowctl(1) explains it. The members of each struct are
  the fields of a message in control.proto. flowd derives all this from those messages, and a test compares the two.
-->
<node name="/org/flowd/Task1">
  <interface name="org.flowd.Task1">
    <method name="GetStatus">
      <arg type="s" name="task" direction="out"/>
      <arg type="s" name="version" direction="out"/>
      <arg type="i" name="pid" direction="out"/>
      <arg type="as" name="listening" direction="out"/>
      <arg type="d" name="uptime_seconds" direction="out"/>
      <arg type="i" name="threads" direction="out"/>
      <arg type="s" name="instruction_set" direction="out"/>
      <arg type="x" name="memory_bytes" direction="out"/>
      <arg type="x" name="memory_limit_bytes" direction="out"/>
      <arg type="i" name="sessions" direction="out"/>
      <arg type="i" name="worker_sessions" direction="out"/>
      <arg type="x" name="steps" direction="out"/>
      <arg type="x" name="failed_steps" direction="out"/>
      <arg type="a(sssd)" name="waiting_for" direction="out"/>
    </method>
    <method name="ListTasks">
      <arg type="a(sssssdxis)" name="cluster" direction="out"/>
    </method>
    <method name="ListDevices">
      <arg type="a(ssxs)" name="devices" direction="out"/>
      <arg type="as" name="unreachable" direction="out"/>
      <arg type="as" name="no_gpu" direction="out"/>
      <arg type="x" name="gpu_bytes" direction="out"/>
    </method>
    <method name="ListOps">
      <arg type="a(sbasay)" name="ops" direction="out"/>
    </method>
    <method name="ListSessions">
      <arg type="a(ssddxxxib)" name="sessions" direction="out"/>
    </method>
    <method name="GetSession">
      <arg type="s" name="session_handle" direction="in"/>
      <arg type="(ssddxxxib)" name="session" direction="out"/>
      <arg type="x" name="graph_version" direction="out"/>
      <arg type="(dbxb)" name="config" direction="out"/>
      <arg type="a(asasasxxd)" name="plans" direction="out"/>
      <arg type="a(sssd)" name="blocked" direction="out"/>
    </method>
    <method name="ListContexts">
      <arg type="a(ssdddxxxxxi)" name="contexts" direction="out"/>
    </method>
    <method name="GetContext">
      <arg type="s" name="session_handle" direction="in"/>
      <arg type="(ssdddxxxxxi)" name="context" direction="out"/>
      <arg type="a(ssd)" name="running" direction="out"/>
      <arg type="a(sssssxs)" name="handles" direction="out"/>
      <arg type="a(sxixd)" name="plans" direction="out"/>
    </method>
    <method name="ListContainers">
      <arg type="a(sxx)" name="containers" direction="out"/>
    </method>
    <method name="GetContainer">
      <arg type="s" name="name" direction="in"/>
      <arg type="(sxx)" name="container" direction="out"/>
      <arg type="a(ssssxss)" name="resources" direction="out"/>
    </method>
    <method name="GetVariable">
      <arg type="s" name="container" direction="in"/>
      <arg type="s" name="name" direction="in"/>
      <arg type="s" name="device" direction="in"/>
      <arg type="ay" name="value" direction="out"/>
    </method>
    <method name="ListSteps">
      <arg type="a(ssssdds)" name="running" direction="out"/>
      <arg type="a(ssssdds)" name="recent" direction="out"/>
      <arg type="as" name="unseen_tasks" direction="out"/>
    </method>
    <method name="GetStep">
      <arg type="s" name="id" direction="in"/>
      <arg type="(ssssdds)" name="step" direction="out"/>
      <arg type="s" name="session" direction="out"/>
      <arg type="a(ssssd)" name="chain" direction="out"/>
      <arg type="a(ssdis)" name="parts" direction="out"/>
    </method>
    <method name="ListCollectives">
      <arg type="a(iisiids)" name="pending" direction="out"/>
      <arg type="as" name="unseen_tasks" direction="out"/>
    </method>
    <method name="GetCollective">
      <arg type="i" name="group" direction="in"/>
      <arg type="i" name="instance" direction="in"/>
      <arg type="(iisiids)" name="collective" direction="out"/>
      <arg type="a(ssds)" name="members" direction="out"/>
    </method>
    <method name="Profile">
      <arg type="d" name="seconds" direction="in"/>
      <arg type="s" name="task" direction="out"/>
      <arg type="d" name="watched_seconds" direction="out"/>
      <arg type="d" name="steps_per_second" direction="out"/>
      <arg type="x" name="failed_steps" direction="out"/>
      <arg type="d" name="median_latency_seconds" direction="out"/>
      <arg type="d" name="p99_latency_seconds" direction="out"/>
      <arg type="d" name="worst_latency_seconds" direction="out"/>
      <arg type="d" name="received_bytes_per_second" direction="out"/>
      <arg type="d" name="sent_bytes_per_second" direction="out"/>
      <arg type="x" name="memory_bytes" direction="out"/>
      <arg type="a(ssdd)" name="hottest_ops" direction="out"/>
    </method>
    <method name="Trace">
      <arg type="i" name="steps" direction="in"/>
      <arg type="d" name="seconds" direction="in"/>
      <arg type="i" name="steps" direction="out"/>
      <arg type="a(ssssxx)" name="spans" direction="out"/>
    </method>
    <method name="ListBarriers">
      <arg type="s" name="group" direction="in"/>
      <arg type="a(ssxiidds)" name="open" direction="out"/>
      <arg type="a(ssxsiidds)" name="recent" direction="out"/>
      <arg type="as" name="unseen_tasks" direction="out"/>
    </method>
    <method name="GetBarrier">
      <arg type="s" name="id" direction="in"/>
      <arg type="s" name="group" direction="in"/>
      <arg type="s" name="group" direction="out"/>
      <arg type="s" name="id" direction="out"/>
      <arg type="x" name="round" direction="out"/>
      <arg type="s" name="state" direction="out"/>
      <arg type="s" name="cause" direction="out"/>
      <arg type="d" name="seconds" direction="out"/>
      <arg type="d" name="left_seconds" direction="out"/>
      <arg type="a(ssd)" name="missing" direction="out"/>
      <arg type="a(sdd)" name="arrived" direction="out"/>
    </method>
    <method name="ListMembers">
      <arg type="s" name="group" direction="in"/>
      <arg type="s" name="leader" direction="out"/>
      <arg type="s" name="trouble" direction="out"/>
      <arg type="a(sssdss)" name="tasks" direction="out"/>
      <arg type="as" name="unseen_tasks" direction="out"/>
    </method>
    <method name="GetKey">
      <arg type="s" name="key" direction="in"/>
      <arg type="s" name="group" direction="in"/>
      <arg type="b" name="wait" direction="in"/>
      <arg type="d" name="seconds" direction="in"/>
      <arg type="ay" name="value" direction="out"/>
    </method>
    <method name="ListKeys">
      <arg type="s" name="directory" direction="in"/>
      <arg type="s" name="group" direction="in"/>
      <arg type="d" name="seconds" direction="in"/>
      <arg type="a(sxay)" name="keys" direction="out"/>
    </method>
    <method name="WaitAtBarrier">
      <arg type="s" name="id" direction="in"/>
      <arg type="as" name="tasks" direction="in"/>
      <arg type="d" name="seconds" direction="in"/>
    </method>
    <method name="PutKey">
      <arg type="s" name="key" direction="in"/>
      <arg type="ay" name="value" direction="in"/>
      <arg type="b" name="overwrite" direction="in"/>
      <arg type="d" name="seconds" direction="in"/>
    </method>
    <method name="IncrementKey">
      <arg type="s" name="key" direction="in"/>
      <arg type="x" name="amount" direction="in"/>
      <arg type="d" name="seconds" direction="in"/>
      <arg type="ay" name="value" direction="out"/>
    </method>
    <method name="DeleteKey">
      <arg type="s" name="key" direction="in"/>
      <arg type="d" name="seconds" direction="in"/>
    </method>
    <method name="ResetContainer">
      <arg type="s" name="name" direction="in"/>
    </method>
    <method name="CloseContext">
      <arg type="s" name="session_handle" direction="in"/>
    </method>
    <method name="CancelStep">
      <arg type="s" name="id" direction="in"/>
    </method>
    <method name="CancelBarrier">
      <arg type="s" name="name" direction="in"/>
      <arg type="s" name="group" direction="in"/>
      <arg type="d" name="seconds" direction="in"/>
    </method>
    <method name="ResetMember">
      <arg type="s" name="name" direction="in"/>
      <arg type="s" name="group" direction="in"/>
      <arg type="d" name="seconds" direction="in"/>
    </method>
    <method name="CreateSession">
      <arg type="ay" name="graph_def" direction="in"/>
      <arg type="s" name="session_handle" direction="out"/>
    </method>
    <method name="RunStep">
      <arg type="s" name="session_handle" direction="in"/>
      <arg type="a(say)" name="feed" direction="in"/>
      <arg type="as" name="fetch" direction="in"/>
      <arg type="as" name="target" direction="in"/>
      <arg type="a(say)" name="tensor" direction="out"/>
    </method>
    <method name="CloseSession">
      <arg type="s" name="session_handle" direction="in"/>
    </method>
    <method name="Reset">
      <arg type="as" name="container" direction="in"/>
    </method>
    <property name="Task" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>
    </property>
    <property name="Version" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>
    </property>
    <property name="Pid" type="i" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>
    </property>
    <property name="Listening" type="as" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>
    </property>
    <property name="UptimeSeconds" type="d" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="false"/>
    </property>
    <property name="Threads" type="i" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="false"/>
    </property>
    <property name="InstructionSet" type="s" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="const"/>
    </property>
    <property name="MemoryBytes" type="x" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="false"/>
    </property>
    <property name="MemoryLimitBytes" type="x" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="false"/>
    </property>
    <property name="Sessions" type="i" access="read">
    </property>
    <property name="WorkerSessions" type="i" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="false"/>
    </property>
    <property name="Steps" type="x" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="false"/>
    </property>
    <property name="FailedSteps" type="x" access="read">
    </property>
    <property name="WaitingFor" type="a(sssd)" access="read">
      <annotation name="org.freedesktop.DBus.Property.EmitsChangedSignal" value="false"/>
    </property>
    <signal name="StepsFailed">
      <arg type="x" name="count"/>
    </signal>
    <signal name="Stopping">
    </signal>
  </interface>
  <interface name="org.flowd.Packed1">
    <method name="GetStatus">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="ListTasks">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="ListDevices">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="ListOps">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="ListSessions">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="GetSession">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="ListContexts">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="GetContext">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="ListContainers">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="GetContainer">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="GetVariable">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="ListSteps">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="GetStep">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="ListCollectives">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="GetCollective">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="Profile">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="Trace">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="ListBarriers">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="GetBarrier">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="ListMembers">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="GetKey">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="ListKeys">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="WaitAtBarrier">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="PutKey">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="IncrementKey">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="DeleteKey">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="ResetContainer">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="CloseContext">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="CancelStep">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="CancelBarrier">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="ResetMember">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="CreateSession">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="RunStep">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="CloseSession">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
    <method name="Reset">
      <arg type="v" name="request" direction="in"/>
      <arg type="v" name="response" direction="out"/>
    </method>
  </interface>
</node>
