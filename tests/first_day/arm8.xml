<!-- A seven-joint arm with a hinged gripper, which hangs from a post. Every figure is made up. -->
<mujoco model="arm8">
  <compiler angle="radian"/>
  <default>
    <geom type="capsule" size="0.025" contype="0" conaffinity="0"/>
    <default class="large"><joint armature="0.03" damping="0.2" frictionloss="0.2" actuatorfrcrange="-20 20"/></default>
    <default class="small"><joint armature="0.003" damping="0.03" frictionloss="0.04" actuatorfrcrange="-7 7"/></default>
  </default>
  <worldbody>
    <body name="post">
      <geom fromto="0 0 0 0 0 0.8" mass="3"/>
      <body name="shoulder" pos="0 0.1 0.8">
        <joint name="shoulder_pitch" class="large" axis="0 1 0" range="-2.5 1.2"/>
        <geom fromto="0 0 0 0 0.06 0" mass="0.6"/>
        <body name="shoulder_yoke" pos="0 0.06 0">
          <joint name="shoulder_roll" class="large" axis="1 0 0" range="-0.4 2.5"/>
          <geom fromto="0 0 0 0 0 -0.07" mass="0.4"/>
          <body name="upper_arm" pos="0 0 -0.07">
            <joint name="shoulder_yaw" class="large" axis="0 0 1" range="-1.5 1.5"/>
            <geom fromto="0 0 0 0 0 -0.16" mass="0.7"/>
            <body name="elbow" pos="0 0 -0.16">
              <joint name="elbow" class="large" axis="0 -1 0" range="-0.4 2.4"/>
              <geom fromto="0 0 0 0 0 -0.1" mass="0.4"/>
              <body name="forearm" pos="0 0 -0.1">
                <joint name="forearm_roll" class="small" axis="0 0 1" range="-1.5 1.5"/>
                <geom fromto="0 0 0 0 0 -0.11" mass="0.4"/>
                <body name="wrist" pos="0 0 -0.11">
                  <joint name="wrist_yaw" class="small" axis="1 0 0" range="-0.8 0.8"/>
                  <geom fromto="0 0 0 0 0 -0.03" mass="0.3"/>
                  <body name="hand" pos="0 0 -0.03">
                    <joint name="wrist_pitch" class="small" axis="0 1 0" range="-1.5 1.5"/>
                    <geom fromto="0 0 0 0 0 -0.07" mass="0.35"/>
                    <body name="finger" pos="0.02 0 -0.07">
                      <joint name="gripper" class="small" axis="0 -1 0" range="-0.4 1.1"/>
                      <geom fromto="0 0 0 0 0 -0.09" size="0.008" mass="0.05"/>
                    </body>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
